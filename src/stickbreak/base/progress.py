"""A progress bar in a notebook, for a fit that takes more than a moment.

It shows the library's log messages. The bar fills where one says how far a stage has got, and else
only moves, since a search does not know its length.
"""

import logging
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from html import escape
from typing import Any

DELAY, _EVERY = 2.0, 0.2  # seconds before it appears, and between its changes
_STEP = re.compile(r"([\d,]+) of ([\d,]+)")

_log, _showing = logging.getLogger("stickbreak"), threading.Lock()


class _Bar(logging.Handler):
    def __init__(self, passes_on: bool) -> None:
        super().__init__()
        self.passes_on, self.began = passes_on, time.monotonic()
        self.due, self.context = self.began + DELAY, copy_context()  # which tells the cell
        self.handle_of_display: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        root = logging.getLogger()
        if self.passes_on and record.levelno >= root.getEffectiveLevel():
            root.handle(record)
        if (now := time.monotonic()) >= self.due:
            self.due, text = now + _EVERY, record.getMessage()
            step = _STEP.search(text)
            filled = f' value="{step[1]}" max="{step[2]}"'.replace(",", "") if step else ""
            self.show(f"<progress{filled}></progress> {now - self.began:.0f} s, {escape(text)}")

    def show(self, html: str) -> None:
        from IPython.display import display

        if self.handle_of_display is None:
            self.handle_of_display = self.context.run(
                display, {"text/html": html}, raw=True, display_id=True
            )
        else:
            self.context.run(self.handle_of_display.update, {"text/html": html}, raw=True)


def _in_notebook() -> bool:
    shell = (module := sys.modules.get("IPython")) and module.get_ipython()
    return hasattr(shell, "kernel")


@contextmanager
def progress_bar() -> Iterator[None]:
    """Only the outermost fit has one. A level set on the logger "stickbreak" turns it off."""
    if _log.level or not _in_notebook() or not _showing.acquire(blocking=False):
        yield
        return
    bar = _Bar(passes_on=_log.propagate)
    _log.addHandler(bar)
    _log.setLevel(min(logging.INFO, _log.getEffectiveLevel()))
    _log.propagate = False  # or the user's own handlers would print every step
    try:
        yield
    finally:
        _log.removeHandler(bar)
        _log.setLevel(logging.NOTSET)
        _log.propagate = bar.passes_on
        _showing.release()
        if bar.handle_of_display is not None:
            bar.show("")
