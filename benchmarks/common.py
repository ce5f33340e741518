"""What the benchmarks share: arguments, timing and tables."""

import argparse
import importlib.util
import platform
import sys
import time
from pathlib import Path

from threadpoolctl import threadpool_info


def run(description, parts):
    """Run the named functions of `parts`, or all of them. Each is given the data folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder, with scoring.py beside it")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    blas = {library.get("architecture") for library in threadpool_info()} - {None}
    print(f"{platform.machine()}, Python {platform.python_version()}, BLAS kernels {blas}")
    for name in arguments.parts or parts:
        print(f"\n## {name}", flush=True)
        parts[name](arguments.data)


def scoring(data):
    """The module that fixes the splits and scores."""
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("scoring", data.resolve().parent / "scoring.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def local_cluster(workers):
    """A client with worker processes of its own, on loopback, of one thread each."""
    from distributed import Client

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet)


def timed(function, repeats=1):
    """The least seconds that `function` takes, and its result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def row(*cells):
    """One line of a Markdown table."""
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
