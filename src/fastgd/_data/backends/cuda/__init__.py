"""The backend for arrays on an NVIDIA GPU. Start at `data.py`.

data.py     `Cuda`, which implements `Data`
launch.py   compiles the kernels at run time, and launches them
tiling.py   decides how the threads share a matrix; it alone can be imported without CuPy
kernels.cu  the kernels: the fused pass, the sum of its partial results, and centring
gram.py     the Gram matrix, by cuBLAS
"""
