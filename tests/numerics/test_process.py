"""Nothing that leaves a process depends on its processor, and a fit leaves the process as is."""

import ast
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import stickbreak as sb
from stickbreak.models.sequences.messages import Chain
from stickbreak.numerics import simd
from stickbreak.numerics.pool import Pool

# A processor without AVX-512 cannot run its code, but LLVM will split vectors of its length.
_OTHER = f"""
from stickbreak.numerics import jit
jit.processor = lambda: {"narrow" if simd.WIDE else "+avx512f"!r}
"""


@pytest.fixture(scope="module")
def other():
    """The client of one worker, on loopback, without AVX and with the other length of vector."""
    distributed = pytest.importorskip("distributed")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {"host": "127.0.0.1", "scheduler_kwargs": quiet, "silence_logs": 50}
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            env={"NUMBA_ENABLE_AVX": "0"},
            preload=[_OTHER],
            **settings,
        ) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        assert client.submit(lambda: simd.LANES).result() != simd.LANES
        yield client


def test_a_worker_on_another_processor_draws_the_local_weights(other):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(203, 3))
    y = X @ [2.0, -1.0, 0.0] + rng.logistic(size=203) > 0
    chains = sb.MetropolisHastings(1000, 500, 2)
    model = sb.BayesianLogisticRegression(inference=chains, random_state=0)
    here = model.fit(X, y).coef_
    with sb.use_cluster(other):
        np.testing.assert_allclose(model.fit(X, y).coef_, here, atol=1e-6)


def test_a_worker_on_another_processor_draws_the_local_spins(other):
    def draws():
        return model.sample(8, method="gibbs", n_warmup=200, random_state=0).array

    model = sb.Ising(np.random.default_rng(0).normal(size=(9, 37)), 0.3)
    with sb.use_cluster(other):
        there = draws()
    np.testing.assert_equal(there, draws())


def test_a_worker_on_another_processor_passes_the_local_messages(other):
    def smoothed():
        beliefs, logs, starts = chain.table(16), np.empty(16), np.arange(17) % 16 == 0
        beliefs[:] = np.nan
        chain.observe(beliefs, scores, np.ones(16), logs)
        chain.forward(beliefs, starts, np.zeros(chain.width), logs)
        filtered = beliefs.copy()
        return filtered, logs, chain.smooth(beliefs, starts, np.zeros(chain.width))

    rng = np.random.default_rng(0)
    chain, scores = Chain(np.log(rng.random((6, 5))), least=3), rng.normal(size=(5, 16))
    for there, here in zip(other.submit(smoothed).result(), smoothed(), strict=True):
        np.testing.assert_allclose(there, here, equal_nan=False)


def test_only_kernels_know_the_processor():
    def uses(node):
        if any("kernel" in ast.unparse(each) for each in getattr(node, "decorator_list", ())):
            return set()
        own = {getattr(node, "id", None), getattr(node, "attr", None)} & {"LANES", "WIDE"}
        return own.union(*map(uses, ast.iter_child_nodes(node)))

    files = Path(sb.__file__).parent.rglob("*.py")
    found = {file.name: names for file in files if (names := uses(ast.parse(file.read_bytes())))}
    assert found == {"simd.py": {"LANES", "WIDE"}, "matrices.py": {"WIDE"}}


def python(*arguments, **environment):
    run = [sys.executable, *arguments]
    return subprocess.run(run, env=os.environ | environment, capture_output=True, text=True)


def test_a_generic_cache_holds_the_same_code_whatever_the_host(tmp_path):
    code = "from stickbreak.numerics import simd; print(simd.across_lanes(simd.np.eye(3)).shape)"
    shared = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    host = """from llvmlite import binding
binding.get_host_cpu_features = lambda: binding.targets.FeatureMap(avx512f=True)
"""
    assert python("-c", host + code, **shared).stdout == "(3, 4)\n"
    assert python("-c", code, NUMBA_ENABLE_AVX="0", **shared).stdout == "(3, 4)\n"


def test_without_the_compiler_there_is_one_line(tmp_path):
    line = "stickbreak needs Numba's compiler: unset NUMBA_DISABLE_JIT\n"
    code = """if True:
        import numpy as np, stickbreak as sb
        try:
            sb.DirichletProcessMixture().fit(np.random.default_rng(0).random((50, 2)))
        except ValueError as error:
            print(error)
    """
    assert python("-c", code, NUMBA_DISABLE_JIT="1").stdout == line
    job = "-m", "stickbreak", "cluster", "--example", "wine", "--quiet", "--out", tmp_path
    run = python(*job, NUMBA_DISABLE_JIT="1")
    assert (run.returncode, run.stderr) == (1, f"stickbreak: error: {line}")


def blas_threads():
    """Of NumPy's and SciPy's. Faiss brings a third, if an earlier test has loaded it."""
    found = (each for each in threadpool_info() if "faiss" not in each["filepath"])
    return {each["num_threads"] for each in found if each["user_api"] == "blas"}


def test_blas_is_limited_until_the_last_of_overlapping_pools_closes():
    def second():
        with Pool():
            opened.set()
            closed.wait(10)
            return blas_threads()

    with Pool():  # which loads SciPy's BLAS
        opened, closed = threading.Event(), threading.Event()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before = blas_threads()
        with Pool():
            meanwhile = other.submit(second)
            opened.wait(10)
        closed.set()
        assert meanwhile.result() <= {1}
        assert blas_threads() == before
