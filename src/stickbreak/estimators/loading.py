"""Opening model files."""

import os
from collections.abc import Callable
from typing import Any

import stickbreak
from stickbreak import archive
from stickbreak.estimators.base import Estimator


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted model that `model.save(path)` wrote. No code in the file is run.

    Raises ValueError if the file was cut short or altered, is not a model, or is too new.
    """

    def build(name: str, decode: Callable[[], Any]) -> Any:
        kind = getattr(stickbreak, name, None)  # importing it makes known the classes it stores
        if not (isinstance(kind, type) and issubclass(kind, Estimator)):
            raise ValueError(f"its kind is {name!r}, which is not a model that this version knows")
        content = decode()
        model = kind(**content["parameters"])
        model._restore(content["fitted"])
        return model

    return archive.read(path, build)
