"""Print the table of correct digits in docs/accuracy.md. Needs FASTGD_REFERENCE_DATA."""

import os
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LinearRegression

from fastgd import GDRegressor

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
import nist

print(
    "| set | ceiling | `fit` | `partial_fit` | `np.linalg.lstsq` | `LinearRegression` | `stderr` |"
)
print("|---" * 7 + "|")
for name in nist.NAMES:
    X, y, fit_intercept, coef, coef_sd, *_ = nist.load(
        name, Path(os.environ["FASTGD_REFERENCE_DATA"], "nist")
    )
    model, stream = (GDRegressor(fit_intercept=fit_intercept) for _ in range(2))
    for row in range(len(y)):
        stream.partial_fit(X[row : row + 1], y[row : row + 1])
    answers = [
        nist.parameters(model.fit(X, y)),
        nist.parameters(stream),
        np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]) if fit_intercept else X, y)[0],
        nist.parameters(LinearRegression(fit_intercept=fit_intercept).fit(X, y)),
    ]
    digits = [nist.CEILINGS[name], *(nist.lre(answer, coef) for answer in answers)]
    digits.append(nist.lre(model.summary(X, y).stderr, coef_sd))
    print(f"| {name} | " + " | ".join(f"{value:.1f}" for value in digits) + " |")
