"""The pass and the fit on one GPU, at 10⁹ elements."""

import contextlib

import pytest
from cases import Case, Contestant, contestants, judged
from report import READ

from fastgd import GDRegressor, loss_gradient

cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")

# A kernel that only adds up X's bytes.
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
    """Return a standard normal X and a noisy y, as tensors on the GPU."""
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.manual_seed(0)
    like = {"dtype": getattr(torch, dtype), "device": "cuda"}
    X = torch.randn(n, d, **like) if order == "C" else torch.randn(d, n, **like).T
    return X, X @ torch.randn(d, **like) + 3 + torch.randn(n, **like)


def finished(function, *arguments):
    """Return a call of the function that waits until the GPU has done its work."""

    def run():
        answer = function(*arguments)
        torch.cuda.synchronize()
        return answer

    return run


@contextlib.contextmanager
def compiled(function, *arguments):
    """Yield the `finished` call, after a first one that compiles its kernels."""
    run = finished(function, *arguments)
    run()
    yield run


def two_products(theta, X, y):
    residual = X @ theta
    residual -= y
    return float(residual @ residual) / 2, residual @ X


def pass_case(layout, dtype, d):
    X, y = problem("C" if layout == "row-major" else "F", dtype, 10**9 // d, d)
    theta = torch.randn(d, dtype=torch.float64, device="cuda")
    right = X.double().T @ (X.double() @ theta - y)

    def error(answer):
        return abs(torch.from_dlpack(answer[1]) - right).max() / abs(right).max()

    def in_cupy(*tensors):
        return [cupy.from_dlpack(tensor) for tensor in tensors]

    rounded = theta.to(X.dtype)
    read_arguments = (cupy.from_dlpack(X), X.nbytes // 16, cupy.empty(2**22, "float32"))
    read = compiled(cupy.RawKernel(READ_KERNEL, "read"), (2**13,), (2**9,), read_arguments)
    entrants = {
        "fastgd": Contestant(compiled(loss_gradient, *in_cupy(theta, X, y)), error, 1e-11),
        "CuPy": Contestant(compiled(two_products, *in_cupy(rounded, X, y)), error, 1e-2),
        "PyTorch": Contestant(compiled(two_products, rounded, X, y), error, 1e-2),
        READ: Contestant(read),
    }
    return Case("GPU pass", f"{layout} {dtype}, d = {d:,}", entrants, rest=0)


@contestants("fastgd", "CuPy", "PyTorch", READ)
@pytest.mark.parametrize("d", [8, 100, 1000, 10_000])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("layout", ["row-major", "column-major"])
@pytest.mark.benchmark(max_time=0.15)
def test_pass(race, layout, dtype, d, name):
    race(name, pass_case, layout, dtype, d)


def fit(X, y):
    return torch.tensor(GDRegressor().fit(X, y).coef_, device="cuda")


def normal_equations(X, y):
    mean = X.mean(0)
    factor = torch.linalg.cholesky(X.T @ X - len(X) * torch.outer(mean, mean))
    return torch.cholesky_solve(((y - y.mean()) @ X)[:, None], factor)[:, 0]


def lstsq(X, y):
    return torch.linalg.lstsq(X - X.mean(0), (y - y.mean())[:, None]).solution


SOLVERS = {"fastgd": fit, "normal equations": normal_equations, "torch.linalg.lstsq": lstsq}


def fit_case(dtype, n, d, correlated):
    X, y = problem("C", dtype, n, d)
    if correlated:
        rotation = torch.linalg.qr(torch.randn_like(X[:d])).Q
        X = X @ (rotation * torch.logspace(0, -3, d, device="cuda") @ rotation.T)
    right = normal_equations(X.double(), y.double())

    def error(coef):
        spread = X[:10_000].std(0)
        size = max(abs(right * spread).max(), y.std())
        return abs((coef.ravel() - right) * spread).max() / size

    calls = {name: compiled(solver, X, y) for name, solver in SOLVERS.items()}
    allowed = 1e-6 if dtype == "float64" else 1e-3
    entrants = judged(calls, error, allowed, refusals=(torch.linalg.LinAlgError,))
    label = f"{dtype}, {n:,} × {d:,}" + ", correlated" * correlated
    return Case("GPU fit", label, entrants, rest=0)


@contestants(*SOLVERS)
@pytest.mark.parametrize(
    ("dtype", "n", "d", "correlated"),
    [
        *(
            (dtype, 10**9 // d, d, False)
            for dtype in ("float64", "float32")
            for d in (8, 100, 1000)
        ),
        ("float64", 10**6, 1000, True),
        ("float64", 10**6, 100, False),
    ],
)
@pytest.mark.benchmark(max_time=0.4)
def test_fit(race, dtype, n, d, correlated, name):
    race(name, fit_case, dtype, n, d, correlated)
