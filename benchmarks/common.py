"""What the benchmarks share: an unrestricted OpenBLAS, arguments, timing and tables.

Import this first: OpenBLAS reads its settings when NumPy loads, and child processes inherit them.
"""

import argparse
import os
import platform
import time
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_info

for restriction in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(restriction, None)


def print_machine():
    import_module("numpy")  # which loads the BLAS
    kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"BLAS kernels {', '.join(sorted(kernels)) or 'unknown'}"
    )


def run(description, parts):
    """Run the named functions of `parts`, or all of them. Each is given the data folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder: see docs/benchmarks/index.md")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    print_machine()
    for name in arguments.parts or parts:
        print(f"\n## {name}", flush=True)
        parts[name](arguments.data)


def local_cluster(workers):
    """A client with worker processes of its own, on loopback, of one thread each."""
    from distributed import Client

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet)


def timed(function, repeats=1, clock=time.perf_counter):
    """The least seconds that `function` takes, and its result."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = function()
        seconds.append(clock() - start)
    return min(seconds), result


def row(*cells):
    """One line of a Markdown table."""
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
