import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from stickbreak.numerics import gram
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.matrices import collect, project
from stickbreak.numerics.pool import Pool
from stickbreak.numerics.softmax import best, best_three, softmax


@pytest.mark.parametrize("seed", range(12))
def test_softmax_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    k, n = rng.integers(1, 9), 16 * rng.integers(1, 5)
    scores = rng.normal(size=(k, n)) * 10 ** rng.uniform(-1, 4)
    offsets, weights = rng.normal(size=k), rng.random(n)
    offsets[1:][rng.random(k - 1) < 0.2] = -np.inf
    expected = special.softmax(scores + offsets[:, None], axis=0)
    entropy = softmax(scores, offsets, weights)
    np.testing.assert_allclose(scores, expected * weights, atol=1e-9)
    assert entropy == pytest.approx(special.entr(expected).sum(axis=0) @ weights, abs=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_products_match_numpy(seed):
    rng = np.random.default_rng(seed)
    k, p, n = rng.integers(1, 12), rng.choice([1, 2, 7, 66, 700]), rng.choice([5, 16, 48])
    coefficients, terms, shares = rng.random((k, p)), rng.random((p, n)), rng.random((k, n))
    np.testing.assert_allclose(project(coefficients, terms), coefficients @ terms)
    np.testing.assert_allclose(collect(shares, terms), shares @ terms.T)


@pytest.mark.parametrize("size", [1, 2, 4, 5, 16, 17, 40])
def test_factorise_matches_numpy(size):
    roots = np.random.default_rng(size).normal(size=(3, size, size + 2))
    matrices = roots @ roots.swapaxes(1, 2)
    packed = np.array([gram.pack(matrix) for matrix in matrices])
    log_dets, inverses = gram.factorise(packed, size, True)
    np.testing.assert_allclose(log_dets, np.linalg.slogdet(matrices)[1])
    np.testing.assert_allclose(gram.factorise(packed, size, False)[0], log_dets)
    np.testing.assert_allclose(gram.unpack(inverses), np.linalg.inv(matrices), atol=1e-9)


def test_expanded_rows_sum_to_their_gram_matrix():
    rows = np.random.default_rng(0).normal(size=(9, 3))
    centre, spread, floor = np.array([1.0, 2, 3]), np.array([2.0, 1, 4]), np.array([0.1, 0, 0.2])
    design = np.column_stack((np.ones(9), (rows - centre) / spread))
    found = gram.unpack(gram.expand(rows, centre, spread, floor, True).sum(axis=1))
    np.testing.assert_allclose(found, design.T @ design + 9 * np.diag([0, *floor]))


def test_best_three_is_the_start_of_a_sort():
    rng = np.random.default_rng(0)
    scores, offsets = rng.normal(size=(7, 32)), rng.normal(size=7)
    indices, values = best_three(scores, offsets)
    np.testing.assert_array_equal(indices, np.argsort(-scores - offsets[:, None], axis=0)[:3])
    np.testing.assert_allclose(values, -np.sort(-scores - offsets[:, None], axis=0)[:3])


def test_best_is_the_first_of_the_highest():
    rng = np.random.default_rng(0)
    scores, offsets = rng.integers(3, size=(7, 37)).astype(float), np.r_[-np.inf, np.zeros(5), 1]
    np.testing.assert_array_equal(best(scores, offsets), (scores + offsets[:, None]).argmax(axis=0))


def test_kernels_refuse_shapes_that_they_would_overrun():
    terms = np.ones((3, 16))
    for call in (
        lambda: project(np.ones((2, 2)), terms),
        lambda: collect(np.ones((2, 8)), terms),
        lambda: softmax(terms, np.zeros(2), np.ones(16)),
        lambda: gram.factorise(np.ones((1, 5)), 3, True),
    ):
        with pytest.raises(ValueError, match="do not match"):
            call()


def test_kmeans_parts_far_groups():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(60, 2)) + 100 * (np.arange(60) % 3)[:, None]
    labels = cut(points, np.ones(60), 3, rng, tries=2)
    assert len({(a, b) for a, b in zip(labels, np.arange(60) % 3, strict=True)}) == 3


def test_pool_keeps_order_and_passes_errors_on():
    with Pool(3) as pool:
        assert list(pool.map(lambda x: x * x, range(50))) == [x * x for x in range(50)]
        with pytest.raises(ZeroDivisionError):
            list(pool.map(lambda x: 1 / x, range(5)))


def run_kernel(**environment):
    code = (
        "import numpy as np; from stickbreak.numerics.softmax import softmax;"
        "print(round(softmax(np.zeros((2, 16)), np.zeros(2), np.ones(16)) / 16, 6))"
    )
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert run.stdout.strip() == "0.693147", run.stderr


def test_truncated_cache_costs_a_recompile(tmp_path):
    run_kernel(NUMBA_CACHE_DIR=str(tmp_path))
    files = list(tmp_path.rglob("*.nb[ic]"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:40])
    run_kernel(NUMBA_CACHE_DIR=str(tmp_path))


def test_unwritable_cache_and_narrow_vectors(tmp_path):
    (tmp_path / "file").touch()
    run_kernel(NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"), NUMBA_CPU_NAME="generic")
