"""Why a fit stopped, and what the user can do about it."""

import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from stickbreak.inference.diagnostics import disagreements


def stop_reason(converged: bool, advice: str = "raise max_iter") -> str:
    """Why an iteration ended, with a warning if it was cut short."""
    if not converged:
        warnings.warn(f"the fit has not converged: {advice}", ConvergenceWarning, stacklevel=3)
    return "converged" if converged else "max_iter"


def warn_if_unfinished(model: Any, **more: str) -> None:
    """Call from `fit`, to say what to do about `stop_reason_`. `more` has advice by reason."""
    names = ", ".join(disagreements(getattr(model, "diagnostics_", {})))
    advice = {
        "max_iter": f"the fit was still improving after {model.n_iter_} passes: "
        "raise max_iter or tol in the inference engine",
        "chains_disagree": f"the chains disagree on {names} (see diagnostics_): "
        "raise n_warmup and n_draws in the inference engine",
    }
    if message := (advice | more).get(model.stop_reason_):
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
