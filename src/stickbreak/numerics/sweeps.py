"""The steps of a Gaussian sweep as one call, which threads make without waiting for each other."""

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.gram import expand_kernel
from stickbreak.numerics.jit import vector_kernel
from stickbreak.numerics.products import collect_kernel, project_kernel
from stickbreak.numerics.simd import rows_within
from stickbreak.numerics.softmax import softmax_kernel

_STRIP_NUMBERS = 48_000  # a strip's terms and scores together stay in a 512 kB cache


def sweep_gram(
    rows: Array, weights: Array, form: tuple, components: Array, offsets: Array, stats: Array
) -> float:
    """Add to `stats`, and return the entropy. `form` is what `gram.expand` takes after the rows."""
    size = rows_within(_STRIP_NUMBERS, sum(stats.shape))
    return _sweep(rows, weights, form, components, offsets, stats, size)


@vector_kernel
def _sweep(
    rows: Array,
    weights: Array,
    form: tuple,
    components: Array,
    offsets: Array,
    stats: Array,
    size: int,
) -> float:
    entropy = 0.0
    for start in range(0, len(rows), size):
        terms = expand_kernel(rows[start : start + size], *form)
        shares = project_kernel(components, terms)
        entropy += softmax_kernel(shares, offsets, weights[start : start + size])
        more = collect_kernel(shares, terms)
        for k in range(len(stats)):
            for p in range(stats.shape[1]):
                stats[k, p] += more[k, p]
    return entropy
