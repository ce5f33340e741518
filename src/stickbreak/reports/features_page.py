"""The report of `stickbreak features`."""

import base64
import io
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from PIL import Image

from stickbreak.numerics.arrays import Array
from stickbreak.reports.feature_figures import draw_presence, portrait
from stickbreak.reports.features import Featuring
from stickbreak.reports.page import image, render
from stickbreak.reports.penalties import draw_path
from stickbreak.reports.posterior_figures import draw_chains

_MOST_FEATURES = 40
_MOST_COLUMNS = 30


def _picture(pixels: Array, shape: tuple[int, ...]) -> str:
    picture, file = Image.fromarray(np.uint8(pixels.reshape(shape).clip(0, 1) * 255)), io.BytesIO()
    picture.thumbnail((160, 160))
    picture.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def features_page(found: Featuring, reading: Sequence[str] = ()) -> str:
    model, figures = found.model, {}
    components, is_base = model.components_, model.weights_ == 1
    if len(components):
        height = min(1.2 + 0.2 * len(components), 6.0)
        figures["presence"] = image(
            partial(draw_presence, present=found.present, noun=found.noun), height
        )
    if hasattr(model, "draws_"):
        figures["counts"] = image(
            partial(draw_chains, draws=model.draws_["n_components"], name="features"), 2.4
        )
    elif model.path_ is not None:
        figures["path"] = image(partial(draw_path, model=model, noun="features, with a base"), 3.0)

    strengths = np.abs(components[~is_base]).max(axis=0, initial=0.0)
    return render(
        "features.html",
        found=found,
        reading=reading,
        model=model,
        features=found.features[:_MOST_FEATURES],
        figures=figures,
        portrait=lambda k: _picture(portrait(model, k), model.image_shape_),
        photo=cache(lambda row: _picture(found.values[row], model.image_shape_)),
        shown=np.sort(np.argsort(-strengths, kind="stable")[:_MOST_COLUMNS]),
        contrasts=3 * components * ~is_base[:, None] / (strengths.max() or 1.0),
        worst=np.argsort(-found.errors, kind="stable")[:6],
    )
