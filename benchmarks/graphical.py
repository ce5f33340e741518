"""Factor graphs beside pyAgrum and pgmpy, and the Ising lattice beside plain NumPy. One thread.

The peers are not dependencies: `pip install pyagrum pgmpy`.
"""

from common import row, run, timed

# isort: split
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import numpy as np
from scipy.stats import gmean

import stickbreak as sb

warnings.simplefilter("ignore")

NETWORKS = ["asia", "alarm", "hepar2", "win95pts", "andes", "pigs"]
PGMPY_SECONDS = 2.0
LEARNED = [(name, n, 0.0) for name in ("asia", "alarm", "hepar2") for n in (10_000, 100_000)]
LEARNED += [("asia", 2000, 0.1), ("alarm", 1000, 0.1)]


def cases(data):
    """Each network with no evidence, then with every third leaf as in three of its own draws."""
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    for observed in False, True:
        for name in NETWORKS:
            path = str(data / "graphical" / f"{name}.bif")
            model = sb.FactorGraph.read(path)
            leaves = [v for v, children in model.to_networkx().out_degree if not children][::3]
            draws = model.sample(3, random_state=0)
            sets = [{v: draws[v][i] for v in leaves} for i in range(3)] if observed else [{}]
            yield name, path, model, pyagrum.loadBN(path), sets


def agrum(engine, network, evidence):
    """A new engine and all its marginals, left as pyAgrum's own tables."""
    import pyagrum

    inference = getattr(pyagrum, engine)(network)
    inference.setEvidence(evidence)
    inference.makeInference()
    return [inference.posterior(node) for node in range(network.size())]


def measure(query, sets, repeats=7):
    """Mean milliseconds over the sets of evidence, and all the probabilities in one vector."""
    seconds, results = zip(*(timed(partial(query, one), repeats) for one in sets), strict=True)
    parts = [r.values() if isinstance(r, dict) else [p.toarray() for p in r] for r in results]
    return 1e3 * np.mean(seconds), np.concatenate([p for part in parts for p in part])


def pgmpy_milliseconds(path, evidence):
    """One pass of variable elimination for each marginal, given up after a time."""
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    network = BIFReader(path).get_model()
    start, inference = time.perf_counter(), VariableElimination(network)
    for name in set(network) - set(evidence):
        inference.query([name], evidence, show_progress=False)
        if time.perf_counter() - start > PGMPY_SECONDS:
            return f"over {1e3 * PGMPY_SECONDS:.0f}"
    return 1e3 * (time.perf_counter() - start)


def means(ratios):
    half = len(NETWORKS)
    print(
        f"Geometric mean {gmean(ratios):.3g}: {gmean(ratios[:half]):.3g} without evidence, "
        f"{gmean(ratios[half:]):.3g} with"
    )


def exact(data):
    """pyAgrum gets the faster of its two exact engines."""
    row("network", "observed", "ms", "pyAgrum ms", "ratio", "largest difference", "pgmpy ms")
    ratios = []
    for name, path, model, network, sets in cases(data):
        ours, found = measure(partial(model.marginals, method="exact"), sets)
        engines = "LazyPropagation", "ShaferShenoyInference"
        peers = [measure(partial(agrum, engine, network), sets, 4) for engine in engines]
        theirs, expected = min(peers, key=lambda peer: peer[0])
        ratios.append(theirs / ours)
        gap, slow = abs(found - expected).max(), pgmpy_milliseconds(path, sets[0])
        row(name, len(sets[0]), ours, theirs, ratios[-1], gap, slow)
    means(ratios)


def loopy(data):
    """Both at their defaults. Errors are mean absolute differences from the exact marginals."""
    row("network", "observed", "ms", "pyAgrum ms", "ratio", "error", "pyAgrum error", "converged")
    ratios = []
    for name, _, model, network, sets in cases(data):
        truth = measure(model.marginals, sets, 1)[1]
        ours, found = measure(partial(model.marginals, method="loopy"), sets)
        theirs, peer = measure(partial(agrum, "LoopyBeliefPropagation", network), sets)
        ratios.append(theirs / ours)
        errors = (f"{abs(values - truth).mean():.7f}" for values in (found, peer))
        converged = all(model.marginals(one, "loopy").converged for one in sets)
        row(name, len(sets[0]), ours, theirs, ratios[-1], *errors, converged)
    means(ratios)


def learning(data):
    """CPU seconds from a pandas frame of categories to the tables, with one row in every cell.

    With gaps the peer is pyAgrum, since pgmpy's EM is for variables that are never observed.
    """
    import pandas as pd
    import pyagrum
    from pgmpy.estimators import BayesianEstimator
    from pgmpy.models import DiscreteBayesianNetwork

    def agrum_tables():
        learner = pyagrum.BNLearner(frame, network, ["?", ""])
        learner.useSmoothingPrior(1)
        learner.setNumberOfThreads(1)
        if share:
            learner.useEMWithDiffCriterion(1e-6 * n, 0)
        return learner.learnParameters(network.dag())

    def pgmpy_tables():
        graph = DiscreteBayesianNetwork(arrows)
        return BayesianEstimator(graph, frame, state_names=states).get_parameters("K2", n_jobs=1)

    def difference(pairs):
        """The largest, over each child's name, its table, and the names of that table's axes."""
        gaps = []
        for child, table, axes in pairs:
            counts = ours.learned.posteriors[child]
            table = table.transpose([axes.index(v) for v in (*parents[child], child)])
            gaps.append(abs(table - counts / counts.sum(axis=-1, keepdims=True)).max())
        return max(gaps)

    peers = "pyAgrum", "difference", "pgmpy", "difference"
    row("network", "rows", "gaps", "iterations", "seconds", *peers, "ratio to the faster")
    cpu = partial(timed, clock=time.process_time)
    for name, n, share in LEARNED:
        path, rng = str(data / "graphical" / f"{name}.bif"), np.random.default_rng(0)
        truth, network = sb.FactorGraph.read(path), pyagrum.loadBN(path)
        arrows = truth.to_networkx()
        parents = {v: list(own) for v, own in arrows.pred.items()}
        states = {v: list(own) for v, own in truth.variables.items()}
        frame = pd.DataFrame(truth.sample(n, random_state=0)).astype("category")
        frame = frame.mask(rng.random(frame.shape) < share)
        seconds, ours = cpu(partial(sb.FactorGraph.learn, frame, parents, states=states), 3)
        fastest, found = cpu(agrum_tables, 1 if share else 3)
        tables = ((v, found.cpt(v).toarray(), found.cpt(v).names[::-1]) for v in states)
        cells = [fastest, difference(tables), "", ""]
        if not share:
            theirs, found = cpu(pgmpy_tables, 3)
            cells[2:] = theirs, difference((t.variable, t.values, t.variables) for t in found)
            fastest = min(fastest, theirs)
        row(name, n, share, len(ours.learned.trace), seconds, *cells, fastest / seconds)


def grids(data):
    row("grid", "seconds", "largest difference from .MAR", "log10 Z", ".PR")
    sb.FactorGraph().add_variable("warm").marginals()
    for path in sorted((data / "graphical").glob("*.uai")):
        seconds, found = timed(partial(sb.FactorGraph.read(path).marginals, method="exact"))
        marginals, total = (path.with_suffix(f".uai.{end}").read_text() for end in ("MAR", "PR"))
        expected = np.array(marginals.split()[2:], float).reshape(-1, 3)[:, 1:]
        gap, log10 = abs(expected - list(found.values())).max(), found.log_partition / np.log(10)
        row(path.stem, seconds, gap, f"{log10:.4f}", total.split()[1])


def quarters(side):
    """For each quarter of a bordered lattice, colour by colour: its sites and their neighbours."""
    for i, j in (1, 1), (2, 2), (1, 2), (2, 1):
        steps = (0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)
        yield [np.s_[i + a : side + 1 + a : 2, j + b : side + 1 + b : 2] for a, b in steps]


def numpy_sweeps(field, coupling, method, sweeps):
    """The same updates in the same order, with no wasted site and no test of convergence."""
    side, field, rng = len(field), np.pad(field, 1), np.random.default_rng(0)
    spins, counts = np.zeros_like(field), np.zeros_like(field)
    odds, ratio, inbox = np.exp(2 * field), np.exp(2 * coupling), np.ones((4, *field.shape))
    for _ in range(sweeps):
        for own, *near in quarters(side):
            if method == "loopy":
                got = [box[own] for box in inbox]
                belief = odds[own] * got[0] * got[1] * got[2] * got[3]
                for way, sites in enumerate(near):
                    inbox[way ^ 1][sites] = (belief * ratio + got[way]) / (
                        belief + ratio * got[way]
                    )
                continue
            around = spins[near[0]] + spins[near[1]] + spins[near[2]] + spins[near[3]]
            mean = np.tanh(field[own] + coupling * around)
            if method == "gibbs":
                counts[own] += (up := rng.uniform(-1, 1, mean.shape) < mean)
                mean = 2.0 * up - 1
            spins[own] = mean
    belief = odds * inbox.prod(axis=0)
    up = {"loopy": belief / (1 + belief), "mean_field": (1 + spins) / 2, "gibbs": counts / sweeps}
    return up[method][1:-1, 1:-1]


def our_sweeps(field, coupling, method, sweeps):
    limits = {"max_iter": sweeps, "tol": 1e-300, "damping": 0, "n_draws": sweeps, "n_warmup": 0}
    answer = sb.Ising(field, coupling).marginals(None, method, n_chains=1, n_jobs=1, **limits)
    assert answer.n_iter == sweeps
    return answer.up


def ising(data):
    """A sweep's time is the difference between a long run and a short one."""
    row("method", "side", "ms a sweep", "ns a site", "NumPy ms", "ratio", "largest difference")
    for method in "mean_field", "loopy", "gibbs":
        for side in 250, 500, 1000, 2000:
            field = 0.3 * np.random.default_rng(0).normal(size=(side, side))
            costs, results = [], []
            for sweeps, more in (our_sweeps, 60), (numpy_sweeps, 12 if side < 2000 else 4):
                short, result = timed(partial(sweeps, field, 0.4, method, 4), 3)
                long, _ = timed(partial(sweeps, field, 0.4, method, 4 + more), 3)
                costs.append(1e3 * (long - short) / more)
                results.append(result)
            gap = "" if method == "gibbs" else abs(results[0] - results[1]).max()
            ours, theirs = costs
            row(method, side, ours, 1e6 * ours / side**2, theirs, theirs / ours, gap)


DENOISE = """
import re, sys, time
import numpy as np, stickbreak as sb
y, x = np.mgrid[:1000, :1000]
clean = np.sin(x / 40) * np.cos(y / 55) > 0.2
noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < 0.1)
model, start = sb.Ising.from_image(noisy, flip=0.1), time.perf_counter()
found = model.marginals(method=sys.argv[1], n_draws=200, n_warmup=50, random_state=0, n_jobs=1)
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
seconds, wrong = time.perf_counter() - start, ((found.up > 0.5) != clean).mean()
print(f"{seconds:.2f} {found.n_iter} {found.stop_reason} {wrong:.3%} {peak:.0f}")
"""

FIRST_QUERY = """
import sys, time, stickbreak as sb
model, start = sb.FactorGraph.read(sys.argv[2]), time.perf_counter()
model.marginals({"dysp": "yes"}, sys.argv[1], n_draws=100)
print(f"{time.perf_counter() - start:.2f}")
"""


def fresh(script, *arguments):
    """What a script prints in a new process, with an empty kernel cache and then a full one."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-W", "ignore", "-c", script, *arguments]
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        return [subprocess.check_output(command, env=environment, text=True).split() for _ in "ab"]


def denoise(data):
    """A million pixels, a tenth of them flipped. Memory is the whole process's peak, on Linux."""
    row("method", "seconds", "sweeps", "stop", "wrong", "MB", "first seconds", "first MB")
    for method in "mean_field", "loopy", "gibbs":
        first, later = fresh(DENOISE, method)
        row(method, *later, first[0], first[-1])


def compiling(data):
    row("method", "first query ever, seconds", "first in a later process")
    for method in "exact", "loopy", "mean_field", "gibbs":
        first, later = fresh(FIRST_QUERY, method, str(data / "graphical" / "asia.bif"))
        row(method, *first, *later)


if __name__ == "__main__":
    run(
        __doc__,
        {
            part.__name__: part
            for part in (exact, loopy, learning, grids, ising, denoise, compiling)
        },
    )
