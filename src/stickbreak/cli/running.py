"""What surrounds a verb's work: its Dask cluster and checkpoint, its progress, and its results."""

import logging
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from numba.core import event

from stickbreak.base.drift import Observed, drift_of, reference_of
from stickbreak.cli import signals
from stickbreak.cli.inputs import identity, inputs_of
from stickbreak.cli.options import in_options
from stickbreak.data.folders import files_in, leaving_out
from stickbreak.data.phrases import printable
from stickbreak.data.text import is_stream
from stickbreak.io.outputs import (
    INTERRUPTED,
    MODEL,
    REPORT,
    SUMMARY,
    WRITTEN,
    check_destination,
    checkpoints_in,
    is_among,
    output_folder,
    results_in,
    write_all,
)
from stickbreak.numerics.distributed import use_cluster
from stickbreak.persistence import checkpoints
from stickbreak.persistence.archive import drafts_for
from stickbreak.persistence.scratch import watched

log = logging.getLogger("stickbreak")

Model = TypeVar("Model")

_fitted: ContextVar[list[Any]] = ContextVar("fitted")


@contextmanager
def running(arguments: Namespace) -> Iterator[None]:
    """On a signal, raises a KeyboardInterrupt that says what was kept."""
    fitted, checkpoint, folder = list[Any](), None, arguments.out
    with ExitStack() as stack:
        stack.callback(_fitted.reset, _fitted.set(fitted))
        stack.enter_context(watched())
        stack.enter_context(output_folder(folder))
        stack.enter_context(leaving_out(folder, WRITTEN))
        others = [path for path in arguments.files if not is_among(folder, [path])]
        if others != arguments.files and others and not any(files_in(folder)):
            arguments.files = others  # a shell's * has taken in the output folder
        if arguments.scheduler:
            stack.enter_context(use_cluster(arguments.scheduler))
        if fits := arguments.verb != "apply":
            checkpoint = stack.enter_context(_checkpointed(arguments))
        try:
            with signals.as_interruption():
                yield
        except KeyboardInterrupt as error:
            if isinstance(error, checkpoints.Interrupted) and not fitted:
                fitted.append(error.model)
            kept = [_saved(fitted[-1], folder)] if fitted and fits else []
            if checkpoint and checkpoint.exists():
                kept.append("--resume goes on from the last checkpoint")
            raise KeyboardInterrupt(", and ".join(kept)) from None


def keep(model: Model) -> Model:
    """Mark the verb's model as fitted. An interruption then keeps it, and no later fit's."""
    _fitted.get([]).append(model)
    return model


def _saved(model: Any, folder: Path) -> str:
    """Beside the results of an earlier run, if there are any."""
    taken = (folder / MODEL).exists() or results_in(folder)
    model.save(path := folder / (INTERRUPTED if taken else MODEL))
    held = model._rows_held
    return f"the best model so far is {path}" + f" (it holds {held})" * bool(held)


@contextmanager
def _checkpointed(arguments: Namespace) -> Iterator[Path | None]:
    """The path of the job's checkpoint, if it can have one. Success removes those of dead runs."""
    folder, path = arguments.out, None
    with ExitStack() as stack:
        if not any(map(is_stream, inputs_of(arguments))):
            path = folder / f"checkpoint-{(name := identity(arguments))}.npz"
            if arguments.resume and not path.exists():
                _without_checkpoint(folder)
            stack.enter_context(drafts_for(path))  # which shows other runs that this one lives
            stack.enter_context(checkpoints.recording(path, name, arguments.resume))
        elif arguments.resume:
            raise ValueError("--resume needs files: what came through a pipe cannot be checked")
        inherited = path is not None and path.exists()
        try:
            yield path
        except ValueError:  # bad input, which a resumed run would meet again
            if path and not inherited:
                path.unlink(missing_ok=True)
            raise
    for other in checkpoints_in(folder):
        if not any(folder.glob(f".{other.name}.*.part")):
            other.unlink(missing_ok=True)


def _without_checkpoint(folder: Path) -> None:
    if others := checkpoints_in(folder):
        raise ValueError(
            f"{others[0]} was made with other files, options or another version: "
            "repeat those, or leave out --resume"
        )
    print(f"No checkpoint in {folder}: starting from the beginning.", file=sys.stderr)


class _Progress(logging.Handler, event.Listener):
    """On standard error: one changing line on a terminal, an occasional line in a log."""

    def __init__(self) -> None:
        super().__init__()
        self.live = sys.stderr.isatty()
        self.shown = time.monotonic()
        self.compiling = False

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() - self.shown > (0.1 if self.live else 2.0):
            self.shown, message = time.monotonic(), printable(record.getMessage())
            print(f"\r\x1b[K{message}" if self.live else f"{message}\n", end="", file=sys.stderr)
            sys.stderr.flush()

    def erase(self) -> None:
        if self.live:
            with suppress(OSError):  # the terminal has hung up
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def on_start(self, _: Any) -> None:
        if not self.compiling:
            self.compiling = True
            self.erase()
            print("Compiling for this machine. Later runs skip this.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def progress(arguments: Namespace) -> Iterator[None]:
    """Show the library's progress meanwhile, and its warnings afterwards as plain lines."""
    handler, level = _Progress(), log.level
    with warnings.catch_warnings(record=True) as caught:
        if arguments.quiet:
            yield
        else:
            log.addHandler(handler)
            log.setLevel(logging.INFO)
            try:
                with event.install_listener("numba:compile", handler):
                    yield
            finally:
                handler.erase()
                log.removeHandler(handler)
                log.setLevel(level)
    for warning in caught:
        message = in_options(str(warning.message), arguments)
        print(f"stickbreak: warning: {message}", file=sys.stderr)


class Result(NamedTuple):
    contents: Sequence[Any]
    """Of the verb's files, in their order: the model itself, or as `write_all` takes them."""
    lines: Sequence[str]
    """For the terminal, before the names of the files."""
    closing: Sequence[str] = ()
    observed: Observed | None = None
    """What the model was given. A fit keeps an account of it, against which `apply` checks it."""


def writes(files: Sequence[str]) -> Callable[[Callable[..., Result]], Callable[..., None]]:
    """Makes a verb of a function from the arguments, and for `apply` a model, to a `Result`."""

    def decorate(work: Callable[..., Result]) -> Callable[..., None]:
        @wraps(work)
        def verb(arguments: Namespace, *model: Any) -> None:
            produce(arguments, files, lambda _: work(arguments, *model))

        return verb

    return decorate


def produce(
    arguments: Namespace, files: Sequence[str], work: Callable[[ExitStack], Result]
) -> None:
    """Do the `work`, write its files and tell of them. Its stack closes once they are written."""
    unchanged = arguments.verb == "apply" and arguments.count is None and arguments.split is None
    names = [name for name in files if name != MODEL or not unchanged]
    check_destination(arguments.out, names, inputs_of(arguments))
    with progress(arguments), ExitStack() as stack:
        result = work(stack)
        contents = dict(zip(files, result.contents, strict=True))
        if result.observed is not None:
            result = _watched(result, contents, arguments.verb == "apply")
        _publish(arguments, {name: contents[name] for name in names})
    held = contents[MODEL]._rows_held if MODEL in names else None
    lines = [*result.lines, f"Wrote {', '.join(names)} in {arguments.out}"]
    lines += [f"Take care in sharing {MODEL}: it holds {held}."] * bool(held)
    encoding = sys.stdout.encoding or "utf-8"
    for line in *lines, *result.closing:
        print(printable(line).encode(encoding, "replace").decode(encoding))


def _watched(result: Result, contents: dict[str, Any], is_new: bool) -> Result:
    """For drift, which goes first on the terminal and on the page."""
    from stickbreak.reports.page import with_notice

    model, observed = contents[MODEL], result.observed
    assert observed is not None
    if not is_new:
        model._reference = reference_of(observed)
        return result
    drift = drift_of(model, observed)
    contents[SUMMARY] |= {"drifted": list(drift.columns), "drift_checked": drift.checked}
    contents[REPORT] = with_notice(contents[REPORT], drift.lines())
    unchecked = ["Drift was not checked: the model holds no account of its data. Fit it again."]
    return result._replace(lines=[*drift.lines(), *result.lines, *unchecked * (not drift.checked)])


def _publish(arguments: Namespace, files: dict[str, Any]) -> None:
    """Put the files in place of all earlier results, except those that are inputs of this run."""
    folder, inputs = arguments.out, inputs_of(arguments)
    earlier = [name for name in results_in(folder) if name not in files]
    files[SUMMARY] |= {"files": [*files, *(n for n in earlier if is_among(folder / n, inputs))]}
    if MODEL in files:
        files[MODEL] = files[MODEL].save

    def ready() -> None:
        stack.enter_context(signals.held())
        for path in (folder / name for name in [*earlier, INTERRUPTED]):
            if path.is_file() and not is_among(path, inputs):
                path.unlink(missing_ok=True)

    with ExitStack() as stack:
        write_all(folder, list(files), list(files.values()), ready)
        _fitted.get([]).clear()


def listing(header: Sequence[str], rows: Sequence[str], most: int) -> list[str]:
    """The first rows of a table for the terminal, between empty lines."""
    more = [f"  and {len(rows) - most:,} more"] * (len(rows) > most)
    return ["", *header, *rows[:most], *more, ""]
