"""How the small-variance estimators say why they stopped."""

import warnings

from sklearn.exceptions import ConvergenceWarning


def stop_reason(converged: bool, max_iter: int) -> str:
    """Why a descent ended, with a warning if it was cut short."""
    if not converged:
        message = f"the objective was still falling at max_iter={max_iter}: raise max_iter"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return "converged" if converged else "max_iter"
