"""The compiled code, which is the only layer that knows about instruction sets and threads.

Python imports `fastgd_driver`, whose interface is documented in fastgd_driver.pyi, and `threads`.
The folders hold only Cython and C++ sources, and are not installed:

    driver/    The parts of the module `fastgd_driver`, which fastgd_driver.pyx lists. It checks
               arrays, cuts up each pass over X, and runs it on threads.
    per_isa/   The vectorised kernels that the driver calls, which per_isa/kernels.pyx lists. They
               are compiled once for each instruction set, as `baseline`, `avx2` and `avx512`.
    shared/    What both sides include: the description of a pass (job.pxd), the penalty on a column
               (penalty.pxd), and the state of the active-set method (quadratic.pxd).

To follow one pass, read shared/job.pxd, driver/passes/plan.pxi and per_isa/sweeps/sweep.pxi.
"""
