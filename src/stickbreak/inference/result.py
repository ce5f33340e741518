"""What an engine hands back."""

from dataclasses import dataclass

from stickbreak.allocations.base import Allocation
from stickbreak.inference.prediction import Clustering
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Result:
    clustering: Clustering
    allocation: Allocation
    power: float
    trace: Array
    n_iter: int
    stop_reason: str
    draws: dict[str, Array] | None = None
    diagnostics: dict[str, dict[str, float]] | None = None
    partitions: Array | None = None
