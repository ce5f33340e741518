"""The model file: a NumPy `.npz` of arrays and one JSON description. Nothing is pickled.

Only classes marked `@stored` are written or rebuilt. Their stored names and their fields are the
file format: changing either needs a new `FORMAT` and a migration.
"""

import dataclasses
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

FORMAT = 1

Class = TypeVar("Class", bound=type)
_classes: dict[str, Any] = {}
_names: dict[type, str] = {}


def stored(name: str) -> Callable[[Class], Class]:
    """Let a dataclass into model files. Its `check` method, if any, runs when one is read."""

    def register(cls: Class) -> Class:
        _classes[name], _names[cls] = cls, name
        return cls

    return register


def require(array: Any, *shape: int, positive: bool = False) -> None:
    """For `check` methods: `array` must hold finite doubles in this shape."""
    array = np.asarray(array)
    if array.shape != shape or array.dtype != np.float64:
        raise ValueError(f"expected numbers of shape {shape}, found {array.dtype} {array.shape}")
    if not np.isfinite(array).all() or (positive and (array <= 0).any()):
        raise ValueError("a number is out of range")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` only if the block ends without an error."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Write `content`, a tree of plain values, arrays and stored objects, whole or not at all."""
    arrays: dict[str, Any] = {}
    description = json.dumps({"format": FORMAT, "kind": kind, "content": _encode(content, arrays)})
    arrays["stickbreak"] = np.frombuffer(description.encode(), np.uint8)
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read(path: str | os.PathLike[str], build: Callable[[str, Callable[[], Any]], Any]) -> Any:
    """`build` of the file's kind and a function giving its content. Any fault is a ValueError."""
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a whole .npz archive")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                description = json.loads(arrays["stickbreak"].tobytes())
                if description["format"] <= FORMAT:
                    content = description["content"]
                    return build(description["kind"], lambda: _decode(content, arrays))
        except _FAULTS as error:
            raise ValueError(f"{path} is not a readable stickbreak model: {error}") from error
    raise ValueError(
        f"{path} has model format {description['format']}, and this version reads up to "
        f"{FORMAT}: upgrade stickbreak"
    )


_FAULTS = (
    AttributeError,
    EOFError,
    LookupError,
    NotImplementedError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if type(value) in _names:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": _names[type(value)], "fields": _encode(fields, arrays)}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": _encode(value.tolist(), arrays)}
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, dict):
        return {"dict": [_encode(list(item), arrays) for item in value.items()]}
    if isinstance(value, tuple | range):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"a {type(value).__name__} cannot be saved in a model file")


def _decode(node: Any, arrays: Any) -> Any:
    match node:
        case {"class": name, "fields": fields}:
            value = _classes[name](**_decode(fields, arrays))
            if hasattr(value, "check"):
                value.check()
            return value
        case {"array": name}:
            return np.require(arrays[name], requirements=("C", "W"))
        case {"objects": items}:
            return np.array(_decode(items, arrays), dtype=object)
        case {"dict": items}:
            return dict(_decode(items, arrays))
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case list():
            return [_decode(item, arrays) for item in node]
    return node
