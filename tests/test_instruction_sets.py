from pathlib import Path

import pytest
from helpers import run_python

from fastgd._kernels import ISA, SUPPORTED_ISAS


@pytest.mark.parametrize("isa", [isa for isa in SUPPORTED_ISAS if isa != ISA])
def test_kernels_and_accuracy_hold_on(isa):
    files = [str(Path(__file__).with_name(name)) for name in ("test_kernels.py", "test_nist.py")]
    output = run_python(
        f"import fastgd, pytest; fastgd.show_config(); raise SystemExit(pytest.main({files}))",
        FASTGD_ISA=isa,
    )
    assert f"instruction set: {isa}" in output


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
