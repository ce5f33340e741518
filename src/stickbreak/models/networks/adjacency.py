"""From the networks that users pass to a symmetric matrix of ties."""

import sys
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from stickbreak.data.table import as_frame
from stickbreak.numerics.arrays import Array

MOST_NODES, MOST_ENTRIES = 100_000_000, 1_000_000_000


class Named(NamedTuple):
    matrix: Any
    nodes: Array


def adjacency_of(X: Any) -> tuple[Any, Array]:
    """A symmetric CSR matrix with positive entries and no diagonal, and the names of its nodes."""
    matrix, nodes = _matrix(X)
    if len(bad := np.flatnonzero(~((matrix.data >= 0) & (matrix.data < np.inf)))):
        i, j = np.searchsorted(matrix.indptr, bad[0], "right") - 1, matrix.indices[bad[0]]
        a, b = nodes[[i, j]].tolist()
        raise ValueError(
            f"the edge from {a!r} to {b!r} has weight {matrix.data[bad[0]]:g}: "
            "weights are strengths of ties, so they must be finite and not negative"
        )
    if matrix.diagonal().any() or not (matrix.has_canonical_format and matrix.data.all()):
        (matrix := matrix.copy()).sum_duplicates()
        loops = np.flatnonzero(matrix.diagonal())
        matrix[loops, loops] = 0.0
        matrix.eliminate_zeros()
    # One product with a random vector shows symmetry (Freivalds), at a fraction of a transpose.
    probe = np.random.default_rng(0).random(len(nodes))
    if not np.allclose(matrix @ probe, probe @ matrix, rtol=1e-12, atol=0):
        matrix = (matrix / 2 + matrix.T / 2).tocsr()
    return matrix, nodes


def _matrix(X: Any) -> tuple[Any, Array]:
    networkx, nodes = sys.modules.get("networkx"), None
    if isinstance(X, Named):
        X, nodes = X
    elif networkx is not None and isinstance(X, networkx.Graph):
        if not len(X):
            raise ValueError("the network has no nodes")
        nodes = np.fromiter(X, object, len(X))
        try:
            X = networkx.to_scipy_sparse_array(X, dtype=float)
        except (TypeError, ValueError) as error:
            raise ValueError(f'the edge attribute "weight" must hold numbers: {error}') from error
    elif (frame := as_frame(X)) is not None:
        index, nodes = getattr(X, "index", None), np.fromiter(frame.columns, object)
        named = index is not None and len(index) == len(nodes) and set(index) == set(nodes)
        X = X.loc[nodes] if named else X
    shape = np.shape(X)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"a network is a NetworkX graph or a square matrix, got shape {shape}. "
            "For a table of edges, use networkx.from_pandas_edgelist"
        )
    if shape[0] > MOST_NODES or getattr(X, "nnz", 0) > MOST_ENTRIES:
        raise ValueError(
            f"a network can have up to {MOST_NODES:,} nodes and {MOST_ENTRIES:,} entries"
        )
    X = X if sparse.issparse(X) else np.ma.filled(np.ma.asarray(X, float), 0.0)
    return sparse.csr_array(X, dtype=float), np.arange(shape[0]) if nodes is None else nodes


def tamed(adjacency: Any) -> Any:
    """With log(1 + weight / median weight), or a few heavy edges would each make a community."""
    weights = adjacency.data
    if weights.min() == weights.max():
        return adjacency
    weights = np.log1p(weights / np.median(weights[:: 1 + len(weights) // 100_000]))
    return sparse.csr_array((weights, adjacency.indices, adjacency.indptr), adjacency.shape)


def some_ties(adjacency: Any) -> tuple[Array, Array]:
    """The ends of up to 100,000 ties, evenly spread. Each stands twice in the matrix."""
    places = np.arange(0, adjacency.nnz, max(2, -(-adjacency.nnz // 100_000)))
    return adjacency.indptr.searchsorted(places, "right") - 1, adjacency.indices[places]
