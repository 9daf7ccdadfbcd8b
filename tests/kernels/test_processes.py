"""Fits among threads, forks, Ctrl-C and the interpreter's exit."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
import threadpoolctl
from helpers import make_data, run_python
from numpy.testing import assert_array_equal

from fastgd import solve

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process interfaces")
long = pytest.mark.long

ENDLESS = "np.broadcast_to(np.arange(100.0), (10**10, 100))"
FOR_EVER = "solver='gd', tol=0, max_iter=10**12"


def test_concurrent_fits_are_right():
    problems = [make_data(8000, 70, seed) for seed in range(12)]
    # LAPACK's last bits depend on its threads, which a fit among other threads does not limit.
    with threadpoolctl.threadpool_limits(1, "blas"), ThreadPoolExecutor(6) as pool:
        alone = [solve(*problem).coef for problem in problems]
        assert_array_equal([s.coef for s in pool.map(lambda p: solve(*p), problems)], alone)
    solutions = joblib.Parallel(2)(joblib.delayed(solve)(*problem) for problem in problems[:3])
    assert_array_equal([s.coef for s in solutions], alone[:3])


def test_threads_share_arrays_and_a_model_from_their_first_call():
    code = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np
    from helpers import make_data
    from scipy import sparse
    from threadpoolctl import threadpool_limits
    import fastgd

    X, y = make_data(10_000, 30)
    held, together = [X, X[:50], sparse.csr_array(X)], threading.Barrier(8)

    def work(thread):
        together.wait()
        fits = [fastgd.solve(A, y[: A.shape[0]]).coef for A in held * 3]
        with threadpool_limits(1 + thread % 2, "fastgd"):
            passes = [fastgd.loss_gradient(X[0], A, y[: A.shape[0]])[1] for A in held * 100]
        return np.array(fits + passes)

    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(work, range(8))
        model = fastgd.GDRegressor().fit(X, y)
        predictions = list(pool.map(model.predict, [X] * 40))
    np.testing.assert_array_equal(predictions, [model.predict(X)] * 40)
    np.testing.assert_array_equal(others, [first] * 7)
    print(np.allclose(first[0], model.coef_, rtol=1e-12, atol=0))
    """
    assert run_python(code) == "True"


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="Python has a GIL")
def test_the_gil_stays_off():
    code = """
    import sys
    import fastgd.cython_api
    from helpers import make_data

    fastgd.GDRegressor().fit(*make_data(50, 3))
    print(sys._is_gil_enabled())
    """
    assert run_python(code) == "False"


@linux_only
def test_fit_after_fork():
    code = """
    import os, signal
    from helpers import make_data
    from fastgd import solve

    X, y = make_data(40_000, 70)
    coef = solve(X, y, n_threads=2).coef
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(0 if (solve(X, y, n_threads=2).coef == coef).all() else 1)
    print(os.wait()[1])
    """
    assert run_python(code) == "0"


@linux_only
@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        pytest.param(100, FOR_EVER, id="many tiny passes"),
        pytest.param(10**10, "", id="one endless pass"),
        pytest.param(10**10, "n_threads=1", id="one thread", marks=long),
    ],
)
def test_ctrl_c_stops_a_fit_that_would_take_hours(rows, settings):
    code = f"""
    import signal, threading
    import numpy as np
    from fastgd import GDRegressor

    signal.signal(signal.SIGINT, signal.default_int_handler)
    X = np.broadcast_to(np.arange(100.0), ({rows}, 100))
    model = GDRegressor({settings})
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    try:
        model.fit(X, X[:, 1])
    except KeyboardInterrupt:
        print([name for name in vars(model) if name.endswith("_")])
    """
    assert run_python(code) == "[]"


@pytest.mark.parametrize(
    ("X", "settings"),
    [
        pytest.param(ENDLESS, "n_threads=2", id="one endless pass"),
        pytest.param(ENDLESS, "n_threads=1", id="one thread", marks=long),
        pytest.param("rng.random((50_000, 50))", FOR_EVER, id="textbook"),
        pytest.param("rng.random((20, 2))", FOR_EVER, id="many tiny passes", marks=long),
        pytest.param("rng.random((1500, 1500)) ** 0.001 * np.tri(1500)", "", id="in LAPACK"),
    ],
)
def test_python_exits_cleanly_while_a_daemon_thread_fits(X, settings):
    code = f"""
    import threading, time
    import numpy as np
    from fastgd import solve

    rng = np.random.default_rng(0)
    X = {X}

    def fit_for_ever(X):
        while True:
            solve(X, X[:, 1], {settings})

    class SlowToGo:
        def __del__(self, sleep=time.sleep):
            sleep(0.3)  # so that the fit meets an interpreter that is shutting down

    threading.Thread(target=fit_for_ever, args=(X,), daemon=True).start()
    time.slow_to_go = SlowToGo()
    del X
    time.sleep(0.5)
    print(threading.active_count())
    """
    assert run_python(code) == "2"


@linux_only
@pytest.mark.parametrize(
    ("n_threads", "expected"),
    [(2, 2), (99, 3), pytest.param(1, 1, marks=long), pytest.param(-1, 3, marks=long)],
)
def test_a_pass_runs_on_n_threads_without_the_gil(n_threads, expected):
    code = f"""
    import os, threading, time
    import numpy as np
    import fastgd

    fastgd._kernels.threads._core_count = lambda: 3
    X = np.broadcast_to(np.ones(100), (10**10, 100))
    before = len(os.listdir("/proc/self/task"))
    def run():
        fastgd._kernels.fastgd_driver.plain_loss_gradient(X[0], X, X[:, 0], None, None, {n_threads})
    threading.Thread(target=run, daemon=True).start()
    time.sleep(1)
    print(len(os.listdir("/proc/self/task")) - before, flush=True)
    os._exit(0)
    """
    assert run_python(code) == str(expected)


@linux_only
@pytest.mark.parametrize(
    ("shape", "model"),
    [
        ((900, 900), "GDRegressorCV(l1_ratio=0.5, alphas=20_000, cv=100)"),
        pytest.param((900, 90), "GDRegressorCV(cv=RepeatedKFold(n_repeats=10**6))", marks=long),
    ],
)
def test_ctrl_c_stops_a_search_that_would_take_hours(shape, model):
    code = f"""
    import signal, threading
    import numpy as np
    from sklearn.model_selection import RepeatedKFold
    from fastgd import GDRegressorCV

    signal.signal(signal.SIGINT, signal.default_int_handler)
    X, model = np.random.default_rng(0).random({shape}), {model}
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    try:
        model.fit(X, X[::-1, 1])
    except KeyboardInterrupt:
        print([name for name in vars(model) if name.endswith("_")])
    """
    assert run_python(code) == "[]"


def test_ctrl_c_stops_a_stack_that_would_take_minutes():
    code = """
    import signal, threading
    import numpy as np
    from fastgd import lstsq

    signal.signal(signal.SIGINT, signal.default_int_handler)
    a = np.broadcast_to(np.random.default_rng(0).random((20_000, 4)), (5_000_000, 20_000, 4))
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    try:
        lstsq(a, a[..., 0])
    except KeyboardInterrupt:
        print("stopped")
    """
    assert run_python(code) == "stopped"


@linux_only
def test_helpers_end_by_themselves_and_forks_between_passes_are_safe():
    code = """
    import os, signal, time
    import numpy as np
    import fastgd

    fastgd._kernels.threads._core_count = lambda: 3
    X, n_threads = np.ones((50_000, 20)), lambda: len(os.listdir("/proc/self/task"))
    before, failures = n_threads(), 0
    for _ in range(20):
        loss = fastgd.loss_gradient(X[0], X, X[:, 0])[0]
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(fastgd.loss_gradient(X[0], X, X[:, 0])[0] != loss)
        failures += os.wait()[1]
    fastgd.loss_gradient(X[0], X, X[:, 0])
    time.sleep(0.5)
    print(failures, n_threads() <= before)
    """
    assert run_python(code) == "0 True"
