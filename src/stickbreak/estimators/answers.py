"""Choosing the method for a query on a graphical model, and answers that say which one ran."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from stickbreak.messages.elimination import TooLarge
from stickbreak.messages.runs import Outcome, Settings

Evidence = Mapping[Any, Any] | None
Methods = Mapping[str, Callable[..., Outcome]]

ADVICE = {
    "max_iter": "stopped at its limit of sweeps: allow more, damp more, or use another method",
    "not_mixed": "left its chains apart or stuck: take more draws, or use another method",
    "no_state_found": "found no state of positive probability: the evidence may be impossible",
}


class Account:
    """How an answer was reached."""

    method: str
    """One of exact, loopy, mean_field and gibbs."""
    converged: bool
    stop_reason: str
    """Either converged or a key of `ADVICE`."""
    n_iter: int
    """Sweeps; for Gibbs, those of each chain."""
    log_partition: float | None
    """In nats, under the evidence, where the method gives it on the way."""

    def reached_by(self, outcome: Outcome) -> Self:
        _, self.method, self.stop_reason, self.n_iter, self.log_partition = outcome
        self.converged = self.stop_reason == "converged"
        return self


class Answer(Account, dict[Any, Any]):
    """A dictionary with an account. A number finds the name that spells it."""

    def __missing__(self, name: Any) -> Any:
        if str(name) not in self:
            raise KeyError(name)
        return self[str(name)]


class State(Answer):
    """A state for every variable."""

    log_weight: float
    """The log product of the factors: in a Bayesian network, the log joint probability."""


class Estimate(Account, float):
    """A number with an account."""


def pairs(evidence: Evidence) -> Iterable[tuple[Any, Any]]:
    if evidence is None:
        return ()
    if not hasattr(evidence, "items"):
        raise ValueError(f"evidence must map names to states, got {evidence!r}")
    return evidence.items()


def solve(
    methods: Methods,
    method: str,
    problem: Any,
    given: dict[str, Any],
    *arguments: Any,
) -> Outcome:
    """Run `method` on `problem`. "auto" is the first of `methods` if it fits, else the second."""
    if method != "auto" and method not in methods:
        raise ValueError(f"method must be one of {['auto', *methods]} here, got {method!r}")
    settings = Settings(**given)
    if given:
        settings.check()
    try:
        outcome = methods["exact" if method == "auto" else method](problem, settings, *arguments)
    except TooLarge:
        if method != "auto":
            raise
        outcome = list(methods.values())[1](problem, settings, *arguments)
    if outcome.stop_reason != "converged":
        from sklearn.exceptions import ConvergenceWarning  # slow to import, and seldom needed

        message = f"the {outcome.method} method {ADVICE[outcome.stop_reason]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return outcome
