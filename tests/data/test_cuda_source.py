"""The CUDA source compiles, which needs nvcc but no GPU."""

import shutil
import subprocess

import pytest

from fastgd._data.backends.cuda.tiling import Stage, Variant, tiling_for

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
LONG = pytest.mark.long


# The columns, X's C type and its size, the stage, the sets, and whether it is compensated.
VARIANTS = [
    (1, "bool", 1, Stage.FUSED, 1, False),
    (100, "float", 4, Stage.FUSED, 2, False),
    (500, "double", 8, Stage.FUSED, 1, True),
    (1000, "float", 4, Stage.MOMENTS, 3, False),
    (30_000, "float", 4, Stage.PREDICT, 2, False),
    (30_000, "long long", 8, Stage.GRADIENT, 1, True),
]
# A compilation takes a second, so by default each stage is compiled once, in one of the orders.
BY_DEFAULT = {(1, True), (3, False), (4, True), (5, False)}


@pytest.mark.parametrize(
    ("row_major", "d", "kind", "itemsize", "stage", "sets", "exact"),
    [
        pytest.param(row_major, *variant, marks=[] if (i, row_major) in BY_DEFAULT else LONG)
        for i, variant in enumerate(VARIANTS)
        for row_major in (True, False)
    ],
)
def test_compiles_without_warnings(tmp_path, row_major, d, kind, itemsize, stage, sets, exact):
    tiling = tiling_for(d, itemsize, row_major, 2 if row_major and d > 1 else 1, stage, sets, exact)
    source = Variant((kind, "float", "double"), tiling, stage, sets, exact).source()
    (tmp_path / "kernels.cu").write_text(source, "utf-8")
    command = ["nvcc", "--std=c++17", "--fmad=false", "--cubin", "kernels.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
