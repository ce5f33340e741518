"""Opening model files."""

import os
from collections.abc import Callable
from typing import Any

import stickbreak
from stickbreak import archive
from stickbreak.estimators.base import Estimator


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted model that `model.save(path)` wrote. No code in the file is run.

    Raises ValueError if the file is damaged, is not a model, or comes from a newer format.
    """

    def build(name: str, decode: Callable[[], Any]) -> Any:
        kind = getattr(stickbreak, name)  # importing it makes known the classes that it stores
        if not issubclass(kind, Estimator):
            raise ValueError(f"{name} is not a model")
        content = decode()
        model = kind(**content["parameters"])
        model._restore(content["fitted"])
        return model

    return archive.read(path, build)
