"""Check that the compiled example finds known coefficients, in both precisions."""

import momentum
import numpy as np

whole = np.random.default_rng(0).integers(-2, 3, (1000, 3))
for dtype in (np.float32, np.float64):
    X, y = whole.astype(dtype), (whole @ [1, 2, 3]).astype(dtype)
    theta = momentum.descend(X, y, 2e-4, 0.5, 200)
    np.testing.assert_allclose(theta, [1, 2, 3], rtol=1e-12)
    print(dtype.__name__, theta)
