"""The classical covariance σ²·(XᵀWX)⁻¹, for independent errors whose variances are σ² / weight."""

import numpy as np

from fastgd._inference.covariance.base import Covariance, CovarianceEstimate
from fastgd._inference.model import Model


def classical(model: Model) -> CovarianceEstimate:
    """Return the classical covariance. It reads no rows, since in orthonormal columns it is I."""
    regression = model.regression
    none_confined = np.zeros(len(regression.entries), bool)
    return CovarianceEstimate("nonrobust", Covariance(), regression.df_resid, none_confined)
