"""How many threads fastgd and BLAS run, and that a fit leaves other people's limits alone."""

import os
import pickle
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from helpers import run_python
from threadpoolctl import ThreadpoolController, threadpool_limits

from fastgd._kernels import threads
from fastgd._kernels.threads import thread_count

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process interfaces")


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "_core_count", lambda: 8)
    monkeypatch.setattr(threads, "_asked", "")


def limit(count):
    return ThreadpoolController().select(user_api="fastgd").limit(limits=count)


@pytest.mark.usefixtures("eight_cores")
class TestOwnThreads:
    @pytest.mark.parametrize(
        ("asked", "expected"),
        [(None, 8), (-1, 8), (3, 3), (10**30, 8), (np.int8(-1), 8), (np.uint64(3), 3)],
    )
    def test_the_count_is_a_plain_int_within_the_cores(self, asked, expected):
        assert thread_count(asked) == expected
        assert type(thread_count(asked)) is int

    def test_limits_nest(self):
        with threadpool_limits(2):
            with threadpool_limits(1):
                assert thread_count() == thread_count(4) == thread_count(-1) == 1
            assert thread_count() == 2
        assert thread_count() == 8

    def test_limits_may_end_in_any_order(self):
        first, second = limit(1), limit(2)
        first.restore_original_limits()
        second.restore_original_limits()
        assert thread_count() == 8

    def test_limits_that_overlap_in_two_threads(self):
        with ThreadPoolExecutor(1) as worker:
            with limit(1):
                theirs = worker.submit(limit, 2).result()
                assert (thread_count(), worker.submit(thread_count).result()) == (1, 2)
            assert (thread_count(), worker.submit(thread_count).result()) == (8, 2)
            worker.submit(theirs.restore_original_limits).result()
            assert (thread_count(), worker.submit(thread_count).result()) == (8, 8)

    def test_the_main_threads_limit_covers_its_workers(self):
        with limit(3), ThreadPoolExecutor(1) as worker:
            assert worker.submit(thread_count).result() == 3

    def test_a_limit_ends_with_its_thread(self):
        with ThreadPoolExecutor(1) as worker:
            worker.submit(limit, 1).result()
        assert thread_count() == 8

    def test_a_worker_process_can_send_its_info_back(self):
        info = ThreadpoolController().select(user_api="fastgd").info()
        assert pickle.loads(pickle.dumps(info))[0]["num_threads"] == 8


@pytest.mark.parametrize(("at_import", "expected"), [("1,4", 1), ("9", 4), ("0", 4), ("", 4)])
def test_thread_count_follows_the_environment_at_import(at_import, expected):
    code = """
    import os, fastgd

    os.environ["OMP_NUM_THREADS"] = "1"  # as a Dask cluster does
    from fastgd._kernels import threads

    threads._core_count = lambda: 4
    print(threads.thread_count(), threads.thread_count(3), threads.thread_count(-1))
    """
    assert run_python(code, OMP_NUM_THREADS=at_import) == f"{expected} 3 4"


def test_cpu_quota_is_honoured():
    assert thread_count(-1) == joblib.cpu_count()
    # This variable lowers joblib.cpu_count() just as a container's quota does.
    assert run_python("import fastgd; fastgd.show_config()", LOKY_MAX_CPU_COUNT="1").endswith(": 1")


@linux_only
def test_affinity_is_honoured():
    thread_count()
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert thread_count() == thread_count(2) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def with_four_blas_threads(code):
    """Run code in a process of its own, where no other test has left threads."""
    start = """
    import contextlib, os, threading
    from concurrent.futures import ThreadPoolExecutor
    import scipy.linalg
    from threadpoolctl import ThreadpoolController
    import fastgd
    from fastgd._linalg import blas_threads
    from helpers import make_data

    fastgd._kernels.threads._core_count = lambda: 8
    blas = ThreadpoolController().select(user_api="blas")
    with ThreadPoolExecutor(1) as setter:  # The main thread is to start with no claim on BLAS.
        setter.submit(blas.limit, limits=4).result()

    def show():
        print(*{library["num_threads"] for library in blas.info()}, flush=True)
    """
    output = run_python(textwrap.dedent(start) + textwrap.dedent(code), OMP_NUM_THREADS="")
    return [int(count) for count in output.split()]


def has_one_count_for_the_process():
    return bool(ThreadpoolController().select(threading_layer="pthreads").lib_controllers)


@pytest.mark.skipif(not has_one_count_for_the_process(), reason="needs OpenBLAS on its own threads")
class TestBlasThreads:
    def test_it_is_lowered_to_what_the_work_repays_and_the_caller_allows(self):
        code = """
        threading.Thread(target=threading.Event().wait, daemon=True).start()  # as in a notebook
        for flops, n_threads in [(1e7, None), (1e12, 1), (1e12, 2), (1e12, None)]:
            with contextlib.suppress(KeyboardInterrupt), blas_threads(flops, n_threads):
                show()
                raise KeyboardInterrupt
        show()
        """
        assert with_four_blas_threads(code) == [1, 1, 2, 4, 4]

    def test_small_triangles_get_one_thread(self):
        """OpenBLAS would share them out, and on a busy machine wait a hundred times as long."""
        code = """
        import numpy as np
        from scipy import sparse
        from scipy.linalg import lapack
        from fastgd._linalg import merged_triangle
        from fastgd._solvers.fixed_effects.sparse_factor import priced_factor

        def shown(call):
            return lambda *args, **options: show() or call(*args, **options)

        lapack.dtpqrt, lapack.dpotrs = shown(lapack.dtpqrt), shown(lapack.dpotrs)
        merged_triangle(np.eye(30), np.eye(1, 30), np.zeros(30), 1, None)
        priced_factor(sparse.eye_array(30, format="csr"), None)[1]()(np.eye(2, 30))
        """
        assert with_four_blas_threads(code) == [1, 1]

    def test_it_is_never_raised(self):
        code = """
        with blas.limit(limits=2):
            for n_threads in (None, 3, -1):
                with blas_threads(1e12, n_threads):
                    show()
            with blas_threads(1e7, None), blas_threads(1e12, None):
                show()
            show()
        """
        assert with_four_blas_threads(code) == [2, 2, 2, 1, 2]

    def test_another_thread_can_limit_it_after_a_fit(self):
        code = """
        fastgd.solve(*make_data(2000, 100))
        with ThreadPoolExecutor(1) as worker:
            worker.submit(blas.limit, limits=2).result()
        show()
        """
        assert with_four_blas_threads(code) == [2]

    @pytest.mark.parametrize("fitter", ["main", "worker"])
    def test_a_limit_that_another_thread_begins_during_a_fit_holds_and_ends(self, fitter):
        code = f"""
        with ThreadPoolExecutor(1) as pool:
            main, worker = lambda call: call(), lambda call: pool.submit(call).result()
            fitter, other = {fitter}, worker if {fitter} is main else main
            worker(show)
            fit, theirs = blas_threads(1e7, None), contextlib.ExitStack()
            fitter(fit.__enter__)
            other(lambda: theirs.enter_context(blas.limit(limits=2)))
            show()
            fitter(lambda: fit.__exit__(None, None, None))
            show()
            other(theirs.close)
            show()
        """
        assert with_four_blas_threads(code) == [4, 2, 2, 4]

    def test_a_limit_set_by_a_callback_outlasts_the_fit(self):
        code = """
        fastgd.solve(*make_data(2000, 100), callback=lambda so_far: not blas.limit(limits=2))
        show()
        """
        assert with_four_blas_threads(code) == [2]

    def test_concurrent_fits_leave_it_as_it_was(self):
        code = """
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda seed: fastgd.solve(*make_data(300, 70, seed)), range(60)))
        show()
        """
        assert with_four_blas_threads(code) == [4]

    @linux_only
    def test_a_child_forked_during_a_fit_is_not_left_limited(self):
        code = """
        def fork():
            if os.fork() == 0:
                show()
                os._exit(0)
            os.wait()

        with blas_threads(1e7, None):
            daemon = threading.Thread(target=fork, daemon=True)
            daemon.start()
            daemon.join()
            show()
        """
        assert with_four_blas_threads(code) == [4, 1]
