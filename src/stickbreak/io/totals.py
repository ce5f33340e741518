"""A last row that adds up the rows above it, whatever it is called."""

import numpy as np
import polars as pl
import polars.selectors as cs

_ROUNDING = 1e-3  # a spreadsheet adds more digits than it shows


class Totals:
    """The sums of a table's columns of numbers, block by block."""

    def __init__(self) -> None:
        self.rows, self.sums, self.peaks = 0, np.zeros(1), np.zeros(1)

    def add(self, frame: pl.DataFrame) -> None:
        values = frame.select(cs.float()).to_numpy()
        if values.size:
            with np.errstate(all="ignore"):
                self.sums = self.sums + np.nansum(values, axis=0)
            self.peaks = np.fmax(self.peaks, np.fmax.reduce(np.abs(values), axis=0))
            self.rows += len(values)

    def are(self, row: pl.DataFrame) -> bool:
        """Whether half of its numbers are the sums, in a way that chance would not give."""
        if self.rows < 3:
            return False
        last = row.select(cs.float()).to_numpy()[0]
        filled = np.isfinite(last) & (last != 0)
        last, sums, peaks = last[filled], self.sums[filled], self.peaks[filled]
        with np.errstate(all="ignore"):
            error = np.abs(sums / last - 1)
        far = (error < _ROUNDING) & (np.abs(last) / 2 > peaks)
        # The total of signed numbers can lie among them. Then only its many digits tell.
        exact = (error < 1e-9) & (last != last.round(1)) & (np.abs(last) != peaks)
        return bool(2 * (error < _ROUNDING).sum() >= len(last) and (far.any() or exact.sum() > 1))
