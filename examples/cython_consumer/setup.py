from Cython.Build import cythonize
from setuptools import setup

import fastgd

setup(ext_modules=cythonize("momentum.pyx", include_path=[fastgd.get_include()]))
