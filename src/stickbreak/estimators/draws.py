"""What every model that was fitted by sampling offers."""

from typing import Any

from stickbreak.numerics.arrays import Array


class Draws:
    draws_: dict[str, Array]
    """Each shaped (chain, draw, ...)."""

    def _need_draws(self) -> None:
        if not getattr(self, "draws_", None):
            raise AttributeError("this needs a model fitted by sampling")

    def to_arviz(self) -> Any:
        """`draws_` as the posterior of an ArviZ data set. Needs the extra `arviz`."""
        self._need_draws()
        try:
            import arviz
        except ImportError as error:
            raise ImportError(
                'to_arviz needs ArviZ: install stickbreak with the extra "arviz"'
            ) from error
        # ArviZ keeps the name "log_likelihood" for values row by row.
        draws = {"fit" if name == "log_likelihood" else name: v for name, v in self.draws_.items()}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=draws)
        return arviz.from_dict({"posterior": draws})
