"""A fit on a Dask cluster of two worker processes, with the blocks already in their memory."""

import os
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from workloads import error_measure, gaussian

from fastgd import GDRegressor


@pytest.fixture(scope="module")
def problem():
    X, y = gaussian(2 * 10**6, 100)
    error = error_measure(X, y)
    with (
        mock.patch.dict(os.environ),  # The cluster's thread limits must not reach later benchmarks.
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):

        def spread(array):
            parts = np.split(array, 16)
            futures = client.scatter(parts, hash=False)
            return da.concatenate(
                [da.from_delayed(f, parts[0].shape, float) for f in futures]
            ).persist()

        X, y = spread(X), spread(y)
        wait([X, y])
        yield X, y, error


def dask_lstsq(X, y):
    return da.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0].compute()


def dask_glm(X, y):
    estimators = pytest.importorskip("dask_glm.estimators")
    return estimators.LinearRegression(solver="lbfgs", lamduh=0.0, tol=1e-10).fit(X, y).coef_


CONTESTANTS = {
    "fastgd": lambda X, y: GDRegressor().fit(X, y).coef_,
    "dask-glm (L-BFGS)": dask_glm,
    "dask.array.linalg.lstsq": dask_lstsq,
}


@pytest.mark.parametrize("name", CONTESTANTS)
def test_cluster(race, problem, name):
    X, y, error = problem
    race(
        "Dask fit", "2,000,000 × 100", name, lambda: CONTESTANTS[name](X, y), error, 1e-4, seconds=4
    )
