"""What reports share: one HTML page that loads nothing, and what a summary says of its origin."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

from stickbreak import __version__
from stickbreak.data.phrases import by_fact, counted, number, percent, printable, short

# Any two differ for readers who lack any one kind of cone, and the first ones differ most.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#882255", "#56b4e9", "#d55e00"),
    *("#332288", "#e8d93a", "#222222", "#cc79a7", "#bbbbbb", "#5c4a00"),
)
_NOTICE = "<!-- notice -->"


def render(template: str, found: Any, reading: Sequence[str] = (), **values: Any) -> str:
    """The page for what a model has `found`, and the `reading` of its input. All is escaped."""
    loader = jinja2.PackageLoader("stickbreak.reports", "templates")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown
    )
    templates.filters.update(
        number=number, short=short, percent=percent, colour=colour, shade=_shade
    )
    values |= {"found": found, "model": getattr(found, "model", None), "reading": reading}
    return templates.get_template(template).render(version=__version__, **values)


def with_notice(page: str, lines: Sequence[str]) -> str:
    """With a warning above all else."""
    text = "<br>".join(escape(printable(line)) for line in lines)
    return page.replace(_NOTICE, f'<p class="alert">{text}</p>', 1) if lines else page


def _shown(value: Any) -> Any:
    is_users = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_users else value


def label(value: object, most: int = 40) -> str:
    """A user's text for a figure, where a pair of dollar signs would start a formula."""
    text = short(value, most)
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def colour(cluster: int) -> str:
    """Twelve, then the same in a lighter tint, and then from the start."""
    own, tint = np.array(to_rgb(PALETTE[cluster % len(PALETTE)])), cluster // len(PALETTE) % 2
    return to_hex(tuple(own + 0.5 * tint * (1 - own)))


def image(height: float, draw: Callable[..., None], *arguments: Any, width: float = 8) -> str:
    """`draw(axes, *arguments)` as a data address. Text stays text, to be set in any script."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "axes.spines.right": False,
                "axes.spines.top": False,
                "axes.titlesize": 9,
                "svg.fonttype": "none",
                "svg.hashsalt": "stickbreak",
            }
        )
        figure, svg = Figure((width, height), layout="constrained"), io.BytesIO()
        draw(figure.add_subplot(), *arguments)
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _shade(contrast: float) -> str:
    """Red above the other rows and blue below, stronger with distance."""
    rgb = "214,96,77" if contrast > 0 else "67,147,195"
    return f"rgba({rgb},{0.6 * math.tanh(abs(contrast) / 2):.2f})"


def provenance(model: Any, source: str) -> dict[str, Any]:
    return {
        "source": source,
        "model": type(model).__name__,
        "stop_reason": model.stop_reason_,
        "seed": model.random_state,
        "version": __version__,
    }


def left_out(set_aside: Mapping[str, str], gaps: int = 0, most: int = 10) -> list[str]:
    """Notes on the columns that were set aside, and on the missing cells."""
    missing = [f"{counted(gaps, 'missing cell')}; no row was dropped."] * bool(gaps)
    return by_fact("Set aside ({})", set_aside, most) + missing
