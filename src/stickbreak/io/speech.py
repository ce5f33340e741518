"""Pretrained networks for speech, on ONNX Runtime: pyannote's detector, and speaker encoders."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from stickbreak.numerics.arrays import Array

log = logging.getLogger(__name__)

RATE = 16_000  # samples a second, for both
DETECTOR = "onnx-community/pyannote-segmentation-3.0"
_HEARD = 10 * RATE  # samples that it hears at a time
_MARGIN = RATE  # those at either end that only give context
_HOP = _HEARD - 2 * _MARGIN
_SPAN, _STEP = 990, 270  # samples in one of its frames, and between them
_CLASSES = 7  # nobody, then each one and each two of three voices
_BANDS = 80
_BATCH, _HEARD_AT_ONCE = 32, 4  # windows of an encoder, and of the detector


def _session(model: str, threads: int) -> Any:
    try:
        import huggingface_hub  # noqa: F401
        import onnxruntime
    except ImportError as error:
        raise ValueError('sound needs an extra: pip install "stickbreak[audio]"') from error
    path = _graph(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    onnxruntime.disable_telemetry_events()
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # it raises plain exceptions
        raise ValueError(f"{path} cannot be read as an ONNX model: {error}") from error


def _batch_of(shape: list[Any], wanted: int) -> int:
    """Some exported networks take one window at a time."""
    return 1 if shape[0] == 1 else wanted


class Detector:
    """pyannote's segmentation network (Plaquet and Bredin, 2023), fed a block at a time."""

    def __init__(self, model: str = DETECTOR, threads: int = 1) -> None:
        self._session = _session(model, threads)
        inputs, shape = self._session.get_inputs(), self._session.get_outputs()[0].shape
        if [len(each.shape) for each in inputs] != [3] or shape[2:] != [_CLASSES]:
            raise ValueError(f"{model} is no detector of speech like {DETECTOR}")
        self._input, self._waiting, self._done = inputs[0].name, np.zeros(0, np.float32), 0
        self._found, self._batch = [np.zeros((2, 0))], _batch_of(inputs[0].shape, _HEARD_AT_ONCE)

    def hear(self, samples: Array) -> None:
        self._waiting = np.concatenate((self._waiting, samples), dtype=np.float32)
        while len(self._waiting) >= self._batch * _HOP + 2 * _MARGIN:
            self._advance(self._batch)

    def _advance(self, count: int) -> None:
        windows = np.array([self._waiting[i * _HOP :][:_HEARD] for i in range(count)])
        for logits in self._logits(windows):
            self._found.append(self._judged(logits, _HEARD - _MARGIN))
            self._waiting, self._done = self._waiting[_HOP:], self._done + _HOP

    def _logits(self, windows: Array) -> Array:
        return np.asarray(self._session.run(None, {self._input: windows[:, None]})[0])

    def _judged(self, logits: Array, stop: int) -> Array:
        """(2, frames): the sample at the middle of each frame up to `stop`, and its chance."""
        middles = _SPAN // 2 + _STEP * np.arange(len(logits))
        kept = (middles >= _MARGIN * bool(self._done)) & (middles < stop)
        return np.array([self._done + middles, 1 - softmax(logits, axis=1)[:, 0]])[:, kept]

    def chances(self, seconds: Array) -> Array:
        """Of speech, at these times of all that it has heard."""
        if len(self._waiting) >= _HEARD:
            self._advance((len(self._waiting) - 2 * _MARGIN) // _HOP)
        rest = np.pad(self._waiting, (0, max(2 * _MARGIN - len(self._waiting), 0)))
        last = self._judged(self._logits(rest[None])[0], len(rest))
        middles, chances = np.hstack((*self._found, last))
        return np.asarray(np.interp(seconds * RATE, middles, chances))


class Encoder:
    """A speaker encoder, from an ONNX file, a folder with one, or such a model on the hub.

    It takes (batch, samples) or, as WeSpeaker's and 3D-Speaker's do, (batch, frames, 80): Kaldi's
    log mel bands, less their means.
    """

    def __init__(self, model: str, threads: int) -> None:
        self._name, self._session = model, _session(model, threads)
        inputs = self._session.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 else []
        if len(shape) != 2 and not (len(shape) == 3 and shape[2] == _BANDS):
            raise ValueError(
                f"{model} must take one input, (batch, samples) or (batch, frames, {_BANDS}), "
                f"but it takes {', '.join(str(each.shape) for each in inputs)}"
            )
        self._input, self._banded = inputs[0].name, len(shape) == 3
        self._batch = _batch_of(shape, _BATCH)

    def __call__(self, windows: Iterator[Array]) -> Array:
        """A unit vector for each of the `windows` of sound, which have one length."""
        found = []
        while batch := [window for _, window in zip(range(self._batch), windows, strict=False)]:
            given = np.array(
                [_bands(window) for window in batch] if self._banded else batch, np.float32
            )
            try:
                found.append(
                    self._session.run(None, {self._input: given})[0].reshape(len(batch), -1)
                )
            except Exception as error:
                raise ValueError(f"{self._name} failed on input {given.shape}: {error}") from error
        vectors = np.concatenate(found).astype(float)
        if not np.isfinite(vectors).all():
            raise ValueError(f"{self._name} gave numbers that are not finite")
        return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30))


def _graph(model: str) -> Path:
    if (path := Path(model)).is_file():
        return path
    graphs = _graphs_in(path) if path.is_dir() else _downloaded(model)
    if len(graphs) != 1:
        raise ValueError(f"{model} holds {len(graphs)} ONNX files: give the path of one")
    return graphs[0]


def _graphs_in(folder: Path | str) -> list[Path]:
    return sorted(Path(folder).rglob("model.onnx")) or sorted(Path(folder).rglob("*.onnx"))


def _downloaded(model: str) -> list[Path]:
    """From the hub's cache, or else from the hub. Variants of a model.onnx are not fetched."""
    from huggingface_hub import snapshot_download, utils

    utils.disable_progress_bars()
    with suppress(Exception):  # the hub's errors and those of its HTTP client share no class
        if graphs := _graphs_in(snapshot_download(model, local_files_only=True)):
            return graphs
    log.info("downloading %s", model)
    try:
        for names in ["model.onnx*", "*/model.onnx*"], ["*.onnx", "*.onnx_data"]:
            if graphs := _graphs_in(snapshot_download(model, allow_patterns=names)):
                break
    except Exception as error:
        raise ValueError(
            f"{model!r} is no file or folder, and could not be had from the Hugging Face hub "
            f"({type(error).__name__}). With no network, copy its ONNX file, and give that to "
            + ("--detector" if model == DETECTOR else "the option")
        ) from error
    return graphs


def _bands(window: Array) -> Array:
    import kaldi_native_fbank as kaldi

    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0.0, "hamming"
    options.mel_opts.num_bins = _BANDS
    computer = kaldi.OnlineFbank(options)
    computer.accept_waveform(RATE, (window * 32768).tolist())
    bands = np.array([computer.get_frame(i) for i in range(computer.num_frames_ready)])
    return np.asarray(bands - bands.mean(axis=0))
