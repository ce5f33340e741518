"""The page of a regression."""

from collections.abc import Sequence
from functools import partial

from stickbreak.reports.page import image, render
from stickbreak.reports.regression import Regression
from stickbreak.reports.regression_figures import draw_calibration, draw_curve, draw_errors


def regression_page(found: Regression, reading: Sequence[str] = ()) -> str:
    scores, curves = found.scores, found.curves()
    errors = None
    if scores and not found.classes:
        errors = image(partial(draw_errors, scores=scores, name=found.target), 3.6)
    return render(
        "regress.html",
        found=found,
        reading=reading,
        errors=errors,
        calibration=scores and image(partial(draw_calibration, scores=scores), 3.2),
        curves=[image(partial(draw_curve, found=found, curve=curve), 2.6) for curve in curves],
    )
