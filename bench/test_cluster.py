"""A fit on a Dask cluster of two worker processes, with the blocks already in their memory."""

import contextlib
import os
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from cases import Case, contestants, judged, optional
from distributed import Client, LocalCluster, wait
from workloads import error_measure, gaussian

from fastgd import GDRegressor


@pytest.fixture(scope="module")
def client():
    with (
        mock.patch.dict(os.environ),  # The cluster's thread limits must not reach later benchmarks.
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(client, array):
    """Return a Dask array of the same values, in sixteen blocks in the workers' memory."""
    parts = np.split(array, 16)
    futures = client.scatter(parts, hash=False)
    blocks = [da.from_delayed(future, parts[0].shape, float) for future in futures]
    whole = da.concatenate(blocks).persist()
    wait(whole)
    return whole


def cluster_case(client, n):
    X, y = gaussian(n, 100)
    error = error_measure(X, y)
    X, y = spread(client, X), spread(client, y)

    @contextlib.contextmanager
    def dask_glm():
        from dask_glm.estimators import LinearRegression

        yield lambda: LinearRegression(solver="lbfgs", lamduh=0.0, tol=1e-10).fit(X, y).coef_

    def dask_lstsq():
        return da.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0].compute()

    calls = {
        "fastgd": lambda: GDRegressor().fit(X, y).coef_,
        "dask-glm (L-BFGS)": dask_glm(),
        "dask.array.linalg.lstsq": dask_lstsq,
    }
    return Case("Dask fit", f"{n:,} × 100", judged(calls, error, 1e-4))


@contestants("fastgd", optional("dask-glm (L-BFGS)", "dask_glm"), "dask.array.linalg.lstsq")
@pytest.mark.benchmark(max_time=4)
def test_cluster(race, client, name):
    race(name, cluster_case, client, 2 * 10**6)
