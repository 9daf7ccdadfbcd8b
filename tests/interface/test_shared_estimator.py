"""`partial_fit` on one estimator is safe from several threads, and after a fork."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import make_data, run_python
from numpy.testing import assert_allclose

from fastgd import GDRegressor, _estimator

X, y = make_data(4000, 10)


def test_partial_fit_from_threads_keeps_every_chunk():
    model = GDRegressor()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: model.partial_fit(X[i::40], y[i::40]), range(40)))
    assert_allclose(model.coef_, GDRegressor().fit(X, y).coef_, rtol=1e-11)


def test_chunk_in_progress_holds_up_no_copy_of_the_estimator(monkeypatch):
    model, add_chunk = GDRegressor().partial_fit(X[:100], y[:100]), _estimator.add_chunk
    entered, released = threading.Event(), threading.Event()

    def add_when_released(*arguments):
        if not entered.is_set():
            entered.set()
            assert released.wait(60)
        return add_chunk(*arguments)

    monkeypatch.setattr(_estimator, "add_chunk", add_when_released)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(model.partial_fit, X[100:], y[100:])
        assert entered.wait(60)
        twin = pickle.loads(pickle.dumps(model)).partial_fit(X[100:], y[100:])
        released.set()
        assert_allclose(held.result().coef_, twin.coef_, rtol=1e-12)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_inherits_no_held_lock():
    output = run_python("""
    import os, signal
    from fastgd import GDRegressor, _locks

    model = GDRegressor()
    with _locks.lock_of(model):
        if not os.fork():
            signal.alarm(60)
            os._exit(round(model.partial_fit([[0], [1]], [0, 7]).coef_[0]))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert output == "7"
