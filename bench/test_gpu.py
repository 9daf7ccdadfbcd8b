"""The pass and the fit on one GPU, at 10⁹ elements."""

import itertools

import pytest
from report import READ

from fastgd import GDRegressor, loss_gradient

cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")

READ_KERNEL = """
extern "C" __global__ void read(const float4* values, long long n, float* out) {
    float total = 0;
    #pragma unroll 4
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float4 v = values[i];
        total += v.x + v.y + v.z + v.w;
    }
    out[blockIdx.x * blockDim.x + threadIdx.x] = total;
}
"""


def problem(order, dtype, n, d):
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.manual_seed(0)
    like = {"dtype": getattr(torch, dtype), "device": "cuda"}
    X = torch.randn(n, d, **like) if order == "C" else torch.randn(d, n, **like).T
    return X, X @ torch.randn(d, **like) + 3 + torch.randn(n, **like)


def finished(function):
    def run():
        answer = function()
        torch.cuda.synchronize()
        return answer

    return run


@pytest.fixture(
    scope="module",
    params=list(itertools.product("CF", ["float64", "float32"], [8, 100, 1000, 10_000])),
    ids=lambda case: "-".join(map(str, case)),
)
def large(request):
    order, dtype, d = request.param
    X, y = problem(order, dtype, 10**9 // d, d)
    theta = torch.randn(d, dtype=torch.float64, device="cuda")
    right = X.double().T @ (X.double() @ theta - y)
    layout = "row-major" if order == "C" else "column-major"
    return f"{layout} {dtype}, d = {d:,}", theta, X, y, right


def two_products(theta, X, y):
    residual = X @ theta
    residual -= y
    return float(residual @ residual) / 2, residual @ X


@pytest.mark.parametrize("name", ["fastgd", "CuPy", "PyTorch", READ])
def test_pass(race, large, name):
    case, theta, X, y, right = large
    if name == READ:
        kernel, out = cupy.RawKernel(READ_KERNEL, "read"), cupy.empty(2**22, "float32")
        arguments = (cupy.from_dlpack(X), X.nbytes // 16, out)
        run = finished(lambda: kernel((2**13,), (2**9,), arguments))
        return race("GPU pass", case, name, run, seconds=0.15)
    arguments = (theta if name == "fastgd" else theta.to(X.dtype), X, y)
    if name != "PyTorch":
        arguments = [cupy.from_dlpack(array) for array in arguments]
    run = finished(lambda: (loss_gradient if name == "fastgd" else two_products)(*arguments))
    run()  # compiles

    def error(answer):
        return abs(torch.from_dlpack(answer[1]) - right).max() / abs(right).max()

    race("GPU pass", case, name, run, error, 1e-11 if name == "fastgd" else 1e-2, seconds=0.15)


def normal_equations(X, y):
    mean = X.mean(0)
    factor = torch.linalg.cholesky(X.T @ X - len(X) * torch.outer(mean, mean))
    return torch.cholesky_solve(((y - y.mean()) @ X)[:, None], factor)[:, 0]


def lstsq(X, y):
    return torch.linalg.lstsq(X - X.mean(0), (y - y.mean())[:, None]).solution


CONTESTANTS = {
    "fastgd": lambda X, y: torch.tensor(GDRegressor().fit(X, y).coef_, device="cuda"),
    "normal equations": normal_equations,
    "torch.linalg.lstsq": lstsq,
}
FITS = [
    *((dtype, 10**9 // d, d, False) for dtype in ("float64", "float32") for d in (8, 100, 1000)),
    ("float64", 10**6, 1000, True),
    ("float64", 10**6, 100, False),
]


@pytest.fixture(scope="module", params=FITS, ids=lambda case: "-".join(map(str, case)))
def table(request):
    dtype, n, d, correlated = request.param
    X, y = problem("C", dtype, n, d)
    if correlated:
        rotation = torch.linalg.qr(torch.randn_like(X[:d])).Q
        X = X @ (rotation * torch.logspace(0, -3, d, device="cuda") @ rotation.T)
    case = f"{dtype}, {n:,} × {d:,}" + ", correlated" * correlated
    return case, X, y, normal_equations(X.double(), y.double())


@pytest.mark.parametrize("name", CONTESTANTS)
def test_fit(race, note, table, name):
    case, X, y, right = table
    run = finished(lambda: CONTESTANTS[name](X, y))
    try:
        run()
    except torch.linalg.LinAlgError as refusal:
        return note(f"{name}, {case}", str(refusal).partition(",")[0])

    def error(coef):
        spread = X[:10_000].std(0)
        size = max(abs(right * spread).max(), y.std())
        return abs((coef.ravel() - right) * spread).max() / size

    race("GPU fit", case, name, run, error, 1e-6 if X.itemsize == 8 else 1e-3, seconds=0.4)
