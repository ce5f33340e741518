"""Times every estimator and every verb at its defaults, at three sizes, on simulated input.

An estimator runs in a process of its own, after one untimed fit. A verb is timed as a whole
process: start, reading, fit, report and files. Memory is the peak of the process, input included.
"""

import argparse
import cProfile
import json
import os
import platform
import pstats
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

from common import row

# The small size and the usual one, in rows unless a unit is given. Large is ten times usual.
ESTIMATORS = {
    "DirichletProcessMixture": (300, 100_000),
    "DirichletProcessMixture:mixed": (300, 20_000),
    "DirichletProcessMixture:gibbs": (100, 1000),
    "DirichletProcessMixture:slice": (300, 3000),
    "PitmanYorMixture": (300, 100_000),
    "MixtureOfFiniteMixtures": (300, 100_000),
    "FiniteMixture": (300, 20_000),
    "HierarchicalDirichletProcessMixture": (300, 20_000),
    "HierarchicalDirichletProcessMixture:gibbs": (300, 2000),
    "NestedDirichletProcessMixture": (300, 2000),
    "HierarchicalNormal": (100, 2000),
    "HDPTopicModel": (100, 2000, "documents"),
    "NestedCRPTopicModel": (100, 1000, "documents"),
    "HDPHMM": (300, 20_000),
    "HDPHMM:gibbs": (300, 2000),
    "BetaProcessHMM": (300, 2000),
    "DPMeans": (300, 100_000),
    "HDPMeans": (300, 100_000),
    "BPMeans": (300, 10_000),
    "IndianBuffetFactorization": (100, 1000),
    "HierarchicalBetaProcess": (100, 10_000, "documents"),
    "GPRegressor": (100, 2000),
    "GPClassifier": (100, 1000),
    "BayesianLinearRegression": (100, 100_000),
    "BayesianProbitRegression": (100, 20_000),
    "BayesianProbitRegression:gibbs": (100, 2000),
    "BayesianLogisticRegression": (100, 20_000),
    "BayesianLogisticRegression:metropolis": (100, 1000),
    "FactorGraph": (30, 3000, "variables"),
    "Ising": (100, 100_000, "sites"),
    "MetropolisHastings": (100, 1000),
    "SliceSampler": (100, 1000),
    "fit_normal": (100, 100_000),
    "fit_clutter": (100, 10_000),
}
VERBS = {
    "cluster": (300, 100_000),
    "cluster:mixed": (300, 20_000),
    "cluster:groups": (300, 20_000),
    "cluster:dp-means": (300, 100_000),
    "topics": (100, 2000, "documents"),
    "segment": (300, 20_000),
    "diarize": (30, 300, "seconds"),
    "features": (300, 10_000),
    "regress": (100, 1000),
    "regress:linear": (100, 100_000),
    "infer": (30, 3000, "variables"),
    "apply": (300, 100_000),
}
SIZES = "small", "usual", "large"


def size_of(name, size):
    small, usual, *unit = (ESTIMATORS | VERBS)[name]
    return (small, usual, 10 * usual)[SIZES.index(size)], unit[0] if unit else "rows"


def estimator_steps(name, n, rng, folder, options):
    """Stops once the input is made, and then after each step that is timed."""
    import workloads

    import stickbreak as sb

    fit, ask = workloads.job(name)(n, rng, options.jobs)
    yield
    yield (model := fit())
    if ask:
        yield ask(model)
    if hasattr(model, "save"):
        yield model.save(folder / "model.npz")
        yield sb.load(folder / "model.npz")


def child(task, name, size, folder, options):
    """Write a verb's input, run the verb, or time an estimator. Gives the seconds of its steps."""
    import numpy as np

    rng, n = np.random.default_rng([options.seed, SIZES.index(size)]), size_of(name, size)[0]
    if task == "write":
        import workloads

        words = [*workloads.arguments(name, n, rng, folder), "--quiet", f"--out={folder}/out"]
        words += [f"--jobs={options.jobs}"] if options.jobs else []
        return (folder / "arguments").write_text(json.dumps(words))
    clock, profile = time.process_time if options.cpu else time.perf_counter, cProfile.Profile()
    if name in ESTIMATORS:
        warnings.simplefilter("ignore")
        first = size_of(name, "small")[0], np.random.default_rng(options.seed)
        list(estimator_steps(name, *first, folder, options))
        next(steps := estimator_steps(name, n, rng, folder, options))
    with profile if options.profile else nullcontext():
        if name in VERBS:
            from stickbreak.command.main import main

            if status := main(json.loads((folder / "arguments").read_text())):
                sys.exit(status)
        times = [clock(), *(clock() for _ in steps)] if name in ESTIMATORS else []
    if options.profile:
        profile.dump_stats(folder / "profile")
    return np.diff(times).tolist()


def run(task, name, size, folder, options, cache=None):
    """The seconds of a child's steps and of its whole life, its peak MB, and if it compiled."""
    command = [sys.executable, __file__, *sys.argv[1:], "--child", task, name, size, folder]
    settings = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=settings) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    seconds = usage.ru_utime + usage.ru_stime if options.cpu else time.perf_counter() - start
    steps, compiled = json.loads(output.splitlines()[-1])
    return steps, seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), compiled


def measure(name, size, folder, options):
    """The seconds of each step, the peak megabytes, and the seconds that a first run adds."""
    job, extra = (name, size, folder, options), ""
    if name in VERBS:
        run("write", *job)
    steps, whole, peak, compiled = run("time", *job)
    if compiled:
        steps, whole, peak, _ = run("time", *job)
    if options.compile and size == "small":
        extra = f"{max(run('time', *job, cache=folder / 'cache')[1] - whole, 0):.1f}"
    return steps or [whole], peak, extra


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=", ".join(ESTIMATORS | VERBS))
    add("--sizes", nargs="+", choices=SIZES, default=SIZES)
    add("--compile", action="store_true", help="also time the small size with an empty cache")
    add("--cpu", action="store_true", help="CPU seconds, for a machine that is not quiet")
    add("--profile", action="store_true", help="print where the main thread spends its time")
    add("--jobs", type=int, help="threads (default: every core)")
    add("--seed", type=int, default=0)
    add("--child", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        from numba.core.event import install_timer

        with install_timer("numba:compile", (compiling := []).append):
            steps = child(*options.child[:3], Path(options.child[3]), options)
        return print(json.dumps([steps, bool(compiling)]))
    if unknown := set(options.names) - {*ESTIMATORS, *VERBS}:
        parser.error(f"there is no job {unknown.pop()!r}")
    clock = "CPU" if options.cpu else "wall-clock"
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(
        f"Times are {clock} seconds. Growth is the ratio to the usual size, for ten times the job."
    )
    headings = ["Estimator", "Fit", "Predict", "Save", "Load"], ["Verb", "Whole run"]
    for jobs, (title, *columns) in zip((ESTIMATORS, VERBS), headings, strict=True):
        if names := [name for name in jobs if name in (options.names or jobs)]:
            print()
            row(title, "Size", *columns, "Growth", "Peak MB", *["Compile"] * options.compile)
            row(*["---"] * (len(columns) + 4 + options.compile))
        for name in names:
            table(name, len(columns), options)


def table(name, width, options):
    totals = {}
    for size in (size for size in SIZES if size in options.sizes):
        with tempfile.TemporaryDirectory() as folder:
            steps, peak, compiling = measure(name, size, Path(folder), options)
            totals[size] = sum(steps)
            grown = size == "large" and "usual" in totals
            growth = f"{totals[size] / totals['usual']:.1f}" if grown else ""
            cells = [f"{seconds:.3f}" for seconds in steps] + [""] * (width - len(steps))
            amount = "{:,} {}".format(*size_of(name, size))
            row(name, amount, *cells, growth, round(peak), *[compiling] * options.compile)
            if options.profile:
                stats = pstats.Stats(str(Path(folder) / "profile"), stream=sys.stderr)
                stats.sort_stats("cumulative").print_stats("stickbreak", 25)


if __name__ == "__main__":
    main()
