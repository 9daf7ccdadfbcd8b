"""Large data is read in place or in blocks, and is never copied as a whole."""

import sys
import tracemalloc

import numpy as np
import pytest
from helpers import make_data, run_python
from numpy.testing import assert_allclose
from scipy import sparse

from fastgd import GDRegressor, loss_gradient, solve
from fastgd._data import wrap


@pytest.fixture(scope="module")
def whole_numbers():
    """X and y that every dtype holds exactly, with their predictions and standard errors."""
    X, y = make_data(300_000, 50)
    X, y = np.round(10 * X), np.round(y)
    model = GDRegressor().fit(X, y)
    return X, y, model.predict(X), model.summary(X, y).stderr


@pytest.mark.parametrize(
    "arrange",
    [
        np.ascontiguousarray,
        lambda X: np.asfortranarray(X, np.float32),
        lambda X: X.astype(np.int8),
        pytest.param(lambda X: X.astype(">f4"), marks=pytest.mark.long),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    ],
    ids=["float64", "column-major float32", "int8", "big-endian", "strided"],
)
def test_no_whole_copy(whole_numbers, arrange):
    clean, y, right_predictions, right_stderr = whole_numbers
    X = arrange(clean)
    tracemalloc.start()
    model = GDRegressor().fit(X, y.astype(np.int32))
    predictions, summary = model.predict(X), model.summary(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < clean.nbytes / 3
    assert_allclose(predictions, right_predictions, atol=1e-10)
    assert_allclose(summary.stderr, right_stderr, rtol=1e-10)


def test_textbook_and_extreme_units_block_by_block():
    clean, y = make_data(300_000, 10)
    X, settings = np.round(clean).astype(np.int8), {"solver": "gd", "store_path": True}
    assert_allclose(solve(X, y, **settings).path, solve(X.astype(float), y, **settings).path, 1e-10)
    assert_allclose(solve(clean * 1e200, y).coef * 1e200, solve(clean, y).coef, rtol=1e-11)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA spares mapped files on Linux")
@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.slow
def test_memory_map_twice_the_private_memory_allowed(tmp_path, dtype):
    limit, path = 400 * 2**20, tmp_path / "X.bin"
    block = np.random.default_rng(0).integers(-99, 99, (50_000, 100)).astype(dtype)
    with path.open("wb") as file:
        while file.tell() < 2 * limit:
            block.tofile(file)
    code = f"""
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, ({limit}, {limit}))
    import numpy as np
    from fastgd import GDRegressor

    X = np.memmap({str(path)!r}, {dtype!r}, mode="r").reshape(-1, 100)
    y = 2.0 * X[:, 0] - X[:, 99] + 5
    print(abs(GDRegressor(n_threads=2).fit(X, y).predict(X) - y).max())
    """
    # Free-threaded Python's allocator would reserve a gigabyte, which counts though it is unused.
    environment = {"OPENBLAS_NUM_THREADS": "1", "MIMALLOC_ARENA_RESERVE": "0"}
    try:
        assert float(run_python(code, **environment)) < 1e-10
    finally:
        path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("order", ["C", "F"])
def test_more_than_two_billion_elements(rng, order):
    n, d = 2**26 + 1000, 32
    X, y = np.zeros((n, d), np.float32, order), np.zeros(n)
    coef = np.arange(1.0, d + 1)
    X[-500:] = rng.integers(-9, 10, (500, d))
    y[-500:] = X[-500:] @ coef
    assert X.size > 2**31
    assert_allclose(loss_gradient(np.zeros(d), X, y)[1], -y[-500:] @ X[-500:])
    model = GDRegressor().fit(X, y)
    assert_allclose(model.coef_, coef, rtol=1e-9)
    assert_allclose(model.predict(X)[-500:], y[-500:], atol=1e-6)


def test_a_sparse_matrix_is_searched_block_by_block(rng):
    X = sparse.csr_array(rng.standard_normal((100_000, 80)))
    weight = np.arange(100_000) % 3.0
    data = wrap(X, None, weight, None)
    tracemalloc.start()
    largest = data.magnitudes().x
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.data.nbytes / 2
    assert_allclose(largest, abs(X.toarray()[weight > 0]).max(axis=0), rtol=0)
