"""The choice of an instruction set at import.

Set FASTGD_ISA to run the other tests on a given one, as `.ci/run instruction_sets` does.
"""

import pytest
from helpers import run_python

from fastgd._kernels.fastgd_driver import ISA, SUPPORTED_ISAS


@pytest.mark.parametrize("isa", [isa for isa in SUPPORTED_ISAS if isa != ISA])
def test_the_environment_chooses(isa):
    output = run_python("import fastgd; fastgd.show_config()", FASTGD_ISA=isa)
    assert f"instruction set: {isa}" in output


@pytest.mark.skipif("avx512" not in SUPPORTED_ISAS, reason="no AVX-512")
@pytest.mark.parametrize(
    ("darwin", "expected"),
    [("20.6.0", "avx2"), ("21.2.0", "avx2"), ("21.3.0", "avx512"), ("22.1.0", "avx512")],
)
def test_avx512_is_not_used_before_macos_12_2(darwin, expected):
    code = f"""
    import os, sys, types
    import numpy, threadpoolctl  # before they too take this for a Mac

    sys.platform, os.uname = "darwin", lambda: types.SimpleNamespace(release={darwin!r})
    import fastgd

    print(fastgd._kernels.fastgd_driver.ISA)
    """
    assert run_python(code, FASTGD_ISA="") == expected


def test_unusable_instruction_set_is_a_clear_error():
    code = """
    try:
        import fastgd
    except ImportError as error:
        print(error)
    """
    message = run_python(code, FASTGD_ISA="avx1024")
    assert "FASTGD_ISA=avx1024" in message
    assert "choose from baseline" in message
