"""Times every estimator and every verb at its defaults, at three sizes, on simulated input.

An estimator runs in a process of its own, after one untimed fit. A verb is timed as a whole
process: start, reading, fit, report and files. Memory is the peak of the process, input included.
"""

import argparse
import cProfile
import json
import os
import pstats
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

from common import print_machine, row

# The small size and the usual one, in rows unless a unit is given. Large is ten times usual.
ESTIMATORS = {
    "DirichletProcessMixture": (300, 100_000),
    "DirichletProcessMixture:mixed": (300, 20_000),
    "DirichletProcessMixture:embeddings": (300, 10_000),
    "DirichletProcessMixture:gibbs": (100, 500),
    "DirichletProcessMixture:slice": (300, 3000),
    "PitmanYorMixture": (300, 100_000),
    "MixtureOfFiniteMixtures": (300, 100_000),
    "FiniteMixture": (300, 10_000),
    "HierarchicalDirichletProcessMixture": (300, 20_000),
    "HierarchicalDirichletProcessMixture:gibbs": (300, 2000),
    "NestedDirichletProcessMixture": (300, 1000),
    "HierarchicalNormal": (100, 2000),
    "NetworkCommunities": (1000, 100_000, "edges"),
    "SpeciesSampling": (1000, 1_000_000, "items"),
    "HDPTopicModel": (100, 1000, "documents"),
    "NestedCRPTopicModel": (100, 1000, "documents"),
    "NestedCRPTopicModel:auto": (100, 1000, "documents"),
    "Segmenter": (300, 20_000),
    "HDPHMM": (300, 20_000),
    "HDPHMM:gibbs": (100, 1000),
    "BetaProcessHMM": (100, 1000),
    "DPMeans": (300, 100_000),
    "HDPMeans": (300, 100_000),
    "BPMeans": (300, 10_000),
    "BPMeans:groups": (300, 10_000),
    "IndianBuffetFactorization": (100, 1000),
    "IndianBuffetFactorization:ratings": (2000, 20_000, "cells"),
    "HierarchicalBetaProcess": (100, 10_000, "documents"),
    "GPRegressor": (100, 2000),
    "GPClassifier": (100, 1000),
    "BayesianLinearRegression": (100, 100_000),
    "BayesianProbitRegression": (100, 20_000),
    "BayesianProbitRegression:gibbs": (100, 2000),
    "BayesianLogisticRegression": (100, 20_000),
    "BayesianLogisticRegression:metropolis": (100, 1000),
    "FactorGraph": (30, 3000, "variables"),
    "FactorGraph:learn": (300, 20_000),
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
    "communities": (1000, 100_000, "edges"),
    "topics": (100, 1000, "documents"),
    "segment": (300, 20_000),
    "diarize": (20, 120, "seconds"),
    "features": (300, 10_000),
    "features:groups": (300, 10_000),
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


def write_inputs(name, sizes, folder, options):
    """In a child: the files and the command line of a verb, in a folder for each size."""
    import numpy as np
    import workloads

    for size in sizes:
        rng, own = np.random.default_rng([options.seed, SIZES.index(size)]), folder / size
        own.mkdir()
        words = workloads.arguments(name, size_of(name, size)[0], rng, own)
        words += ["--quiet", f"--out={own}/out", *[f"--jobs={options.jobs}"] * bool(options.jobs)]
        (own / "arguments").write_text(json.dumps(words))


def time_estimator(name, sizes, folder, options):
    """In a child: prints a line for each size, and ends after one that had to compile."""
    import numpy as np
    from numba.core.event import install_recorder

    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu else time.perf_counter
    with install_recorder("numba:compile") as compiled:
        first = size_of(name, "small")[0], np.random.default_rng([options.seed, len(SIZES)])
        list(estimator_steps(name, *first, folder, options))
        for size in sizes:
            rng = np.random.default_rng([options.seed, SIZES.index(size)])
            next(steps := estimator_steps(name, size_of(name, size)[0], rng, folder, options))
            with cProfile.Profile() if options.profile else nullcontext() as profile:
                times = [clock(), *(clock() for _ in steps)]
            if profile:
                profile.dump_stats(folder / f"{size}.profile")
            peak = megabytes(resource.getrusage(resource.RUSAGE_SELF))
            print(json.dumps([np.diff(times).tolist(), peak, bool(compiled.buffer)]))
            if compiled.buffer:
                return


def megabytes(usage):
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def run(arguments, options, cache=None):
    """What a Python process printed, its seconds and its peak megabytes."""
    command = [sys.executable, *arguments]
    settings = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    if "stickbreak" in arguments:  # a verb then prints whether it compiled
        settings["NUMBA_DEBUG_CACHE"] = "1"
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=settings, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    seconds = usage.ru_utime + usage.ru_stime if options.cpu else time.perf_counter() - start
    return output, seconds, megabytes(usage)


def child(name, sizes, folder):
    return [__file__, *sys.argv[1:], "--child", name, ",".join(sizes), folder]


def verb(size, folder):
    return ["-m", "stickbreak", *json.loads((folder / size / "arguments").read_text())]


def measure(name, sizes, folder, options):
    """For some first `sizes`: the seconds of each step, the peak MB, and whether it compiled."""
    if name in ESTIMATORS:
        return list(map(json.loads, run(child(name, sizes, folder), options)[0].splitlines()))
    profiling = ["-m", "cProfile", "-o", folder / f"{sizes[0]}.profile"] * options.profile
    output, seconds, peak = run(profiling + verb(sizes[0], folder), options)
    return [([seconds], peak, "[cache] data saved" in output)]


def results(name, sizes, folder, options):
    """Each size, the seconds of its steps and its peak. A run that compiled is made again."""
    left, repeated = list(sizes), set()
    while left:
        for steps, peak, compiled in measure(name, left, folder, options):
            if compiled and left[0] not in repeated:
                repeated.add(left[0])
            else:
                yield left.pop(0), steps, peak


def compile_seconds(name, size, folder, options):
    """What an empty cache adds to a run."""
    command = verb(size, folder) if name in VERBS else child(name, [size], folder)
    cold, warm = (run(command, options, folder / "cache")[1] for _ in range(2))
    return max(cold - warm, 0)


def table(name, width, folder, options):
    sizes, totals = [size for size in SIZES if size in options.sizes], {}
    if name in VERBS:
        run(child(name, sizes, folder), options)
    for size, steps, peak in results(name, sizes, folder, options):
        totals[size] = sum(steps)
        grown = size == "large" and "usual" in totals
        cells = [f"{seconds:.3f}" for seconds in steps] + [""] * (width - len(steps))
        cells += [f"{totals[size] / totals['usual']:.1f}" if grown else "", round(peak)]
        if options.compile:
            first = size == sizes[0]
            cells += [f"{compile_seconds(name, size, folder, options):.1f}" if first else ""]
        row(name, "{:,} {}".format(*size_of(name, size)), *cells)
        if options.profile:
            stats = pstats.Stats(str(folder / f"{size}.profile"), stream=sys.stderr)
            stats.sort_stats("cumulative").print_stats("stickbreak", 25)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=", ".join(ESTIMATORS | VERBS))
    add("--sizes", nargs="+", choices=SIZES, default=SIZES)
    add("--compile", action="store_true", help="also time the first size with an empty cache")
    add("--cpu", action="store_true", help="CPU seconds, for a machine that is not quiet")
    add("--profile", action="store_true", help="print where the main thread spends its time")
    add("--jobs", type=int, help="threads (default: every core)")
    add("--seed", type=int, default=0)
    add("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        name, sizes, folder = options.child
        task = write_inputs if name in VERBS else time_estimator
        return task(name, sizes.split(","), Path(folder), options)
    if unknown := set(options.names) - {*ESTIMATORS, *VERBS}:
        parser.error(f"there is no job {unknown.pop()!r}")
    clock = "CPU" if options.cpu else "wall-clock"
    print_machine()
    print(
        f"Times are {clock} seconds. Growth is the ratio to the usual size, for ten times the job."
    )
    headings = ["Estimator", "Fit", "Predict", "Save", "Load"], ["Verb", "Whole run"]
    status = 0
    for jobs, (title, *columns) in zip((ESTIMATORS, VERBS), headings, strict=True):
        if names := [name for name in jobs if name in (options.names or jobs)]:
            print()
            row(title, "Size", *columns, "Growth", "Peak MB", *["Compile"] * options.compile)
            row(*["---"] * (len(columns) + 4 + options.compile))
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    table(name, len(columns), Path(folder), options)
                except subprocess.CalledProcessError as error:
                    row(name, f"failed with status {error.returncode}")
                    status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
