"""The report of `stickbreak features`."""

import base64
import io
from functools import cache, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from PIL import Image

from stickbreak.numerics.arrays import Array
from stickbreak.reports.features import Featuring
from stickbreak.reports.page import image, render
from stickbreak.reports.penalties import draw_path

_MOST_FEATURES = 40
_MOST_COLUMNS = 30
_MOST_ROWS = 400


def _picture(pixels: Array, shape: tuple[int, ...]) -> str:
    picture, file = Image.fromarray(np.uint8(pixels.reshape(shape).clip(0, 1) * 255)), io.BytesIO()
    picture.thumbnail((160, 160))
    picture.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _draw_presence(axes: Axes, found: Featuring) -> None:
    """Rows with the same features side by side."""
    present = found.present[np.lexsort(~found.present.T[::-1])]
    axes.imshow(
        present[:: -(-len(present) // _MOST_ROWS)].T,
        "Blues",
        vmin=0,
        vmax=1.3,
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(present), present.shape[1] - 0.5, -0.5),
    )
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel=f"{found.noun}s, sorted by their features", ylabel="feature")


def _draw_counts(axes: Axes, model: Any) -> None:
    for chain in model.draws_["n_components"]:
        axes.plot(chain, alpha=0.7)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="draw", ylabel="features")


def features_page(found: Featuring) -> str:
    model, figures = found.model, {}
    components, is_base = model.components_, model.weights_ == 1
    if len(components):
        height = min(1.2 + 0.2 * len(components), 6.0)
        figures["presence"] = image(partial(_draw_presence, found=found), height)
    if hasattr(model, "draws_"):
        figures["counts"] = image(partial(_draw_counts, model=model), 2.4)
    elif model.path_ is not None:
        figures["path"] = image(partial(draw_path, model=model, noun="features, with a base"), 3.0)

    def portrait(k: int) -> str:
        """A base as it is, and any other feature as a change to mid-grey."""
        change = 0.5 + 0.5 * components[k] / (np.abs(components[k]).max() or 1.0)
        return _picture(components[k] if is_base[k] else change, model.image_shape_)

    strengths = np.abs(components[~is_base]).max(axis=0, initial=0.0)
    return render(
        "features.html",
        found=found,
        model=model,
        features=found.features[:_MOST_FEATURES],
        figures=figures,
        portrait=portrait,
        photo=cache(lambda row: _picture(found.values[row], model.image_shape_)),
        shown=np.sort(np.argsort(-strengths, kind="stable")[:_MOST_COLUMNS]),
        contrasts=3 * components * ~is_base[:, None] / (strengths.max() or 1.0),
        worst=np.argsort(-found.errors, kind="stable")[:6],
    )
