"""Pretrained networks for speech, on ONNX Runtime: Silero's detector, and speaker encoders."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stickbreak.numerics.arrays import Array

RATE = 16_000  # samples a second, for both
_FRAME, _CONTEXT = 512, 64  # of the detector
_BANDS = 80
_BATCH = 32


def _session(path: Path, threads: int) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ValueError('sound needs an extra: pip install "stickbreak[audio]"') from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    onnxruntime.disable_telemetry_events()
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # it raises plain exceptions
        raise ValueError(f"{path} cannot be read as an ONNX model: {error}") from error


def silero_file() -> Path | None:
    """The network in the package silero-vad. Importing that would load PyTorch."""
    found = importlib.util.find_spec("silero_vad")
    path = Path(found.origin or "").parent / "data/silero_vad_16k_sequence.onnx" if found else None
    return path if path and path.is_file() else None


class Detector:
    """Silero's voice activity detector, which hears a recording a block at a time."""

    def __init__(self) -> None:
        if (path := silero_file()) is None:
            raise ValueError(
                'Silero\'s detector is missing: pip install --no-deps "silero-vad>=6.3"'
            )
        self._session, self._memory = _session(path, 1), list(np.zeros((2, 1, 1, 128), np.float32))
        self._waiting, self._chances = np.zeros(_CONTEXT, np.float32), [np.zeros(0)]

    def hear(self, samples: Array) -> None:
        sound = np.concatenate((self._waiting, samples), dtype=np.float32)
        count = (len(sound) - _CONTEXT) // _FRAME
        if count:
            frames = sliding_window_view(sound, _CONTEXT + _FRAME)[::_FRAME].copy()
            given = {"input": frames, "h": self._memory[0], "c": self._memory[1]}
            chances, *self._memory = self._session.run(["speech_probs", "hn", "cn"], given)
            self._chances.append(chances.ravel())
        self._waiting = sound[count * _FRAME :]

    def chances(self, seconds: Array) -> Array:
        """Of speech, at these times."""
        heard = np.append(np.concatenate(self._chances), 0.0)
        return np.asarray(np.interp(seconds, (np.arange(len(heard)) + 0.5) * _FRAME / RATE, heard))


class Encoder:
    """A speaker encoder, from an ONNX file, a folder with one, or such a model on the hub.

    It takes (batch, samples) or, as WeSpeaker's and 3D-Speaker's do, (batch, frames, 80): Kaldi's
    log mel bands, less their means.
    """

    def __init__(self, model: str, threads: int) -> None:
        self._name, self._session = model, _session(_graph(model), threads)
        inputs = self._session.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 else []
        if len(shape) != 2 and not (len(shape) == 3 and shape[2] == _BANDS):
            raise ValueError(
                f"{model} must take one input, (batch, samples) or (batch, frames, {_BANDS}), "
                f"but it takes {', '.join(str(each.shape) for each in inputs)}"
            )
        self._input, self._banded = inputs[0].name, len(shape) == 3
        self._batch = 1 if shape[0] == 1 else _BATCH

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
    if not path.is_dir():
        try:
            from huggingface_hub import snapshot_download

            path = Path(snapshot_download(model, allow_patterns=["*.onnx", "*.onnx_data"]))
        except Exception as error:  # the hub's errors and those of its HTTP client share no class
            raise ValueError(
                f"{model!r} is no file or folder, and could not be had from the Hugging Face hub "
                f"({type(error).__name__})"
            ) from error
    graphs = sorted(path.rglob("model.onnx")) or sorted(path.rglob("*.onnx"))
    if len(graphs) != 1:
        raise ValueError(f"{path} holds {len(graphs)} ONNX files: give the path of one")
    return graphs[0]


def _bands(window: Array) -> Array:
    import kaldi_native_fbank as kaldi

    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0.0, "hamming"
    options.mel_opts.num_bins = _BANDS
    computer = kaldi.OnlineFbank(options)
    computer.accept_waveform(RATE, (window * 32768).tolist())
    bands = np.array([computer.get_frame(i) for i in range(computer.num_frames_ready)])
    return np.asarray(bands - bands.mean(axis=0))
