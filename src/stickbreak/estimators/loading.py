"""Opening model files."""

import os
from typing import Any

from stickbreak import archive
from stickbreak.estimators.mixture import DirichletProcessMixture

_ESTIMATORS = {cls.__name__: cls for cls in (DirichletProcessMixture,)}


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted model that `model.save(path)` wrote. No code in the file is run.

    Raises ValueError if the file is damaged, is not a model, or comes from a newer format.
    """

    def build(content: dict[str, Any]) -> Any:
        model = _ESTIMATORS[content["estimator"]](**content["parameters"])
        model._restore(content["fitted"])
        return model

    return archive.read(path, build)
