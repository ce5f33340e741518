"""From a sound file to MFCCs, and from turns to RTTM."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from stickbreak.data.text import blaming, seekable
from stickbreak.io.speech import RATE, Detector
from stickbreak.numerics.arrays import Array

MOST_HOURS = 12
_LEAST_RATE = 4000
_HOP = RATE // 100
_UNKNOWN = 2**63 - 1  # the length of a file that was written to a pipe


@dataclass(frozen=True, eq=False)
class Frames:
    """A recording in frames of 25 ms, one every `step` seconds."""

    cepstra: Array
    decibels: Array
    step: float
    rate: int
    chances: Array | None = None
    """Of speech in each frame, if a detector heard them."""
    sound: Array | None = None
    """(frames, 160): their samples, at 16,000 a second."""


def _libraries() -> tuple[Any, Any]:
    try:
        import kaldi_native_fbank
        import soundfile
    except ImportError as error:
        raise ValueError('sound needs an extra: pip install "stickbreak[audio]"') from error
    return soundfile, kaldi_native_fbank


def read_frames(path: Path, detector: Detector | None = None, keep: bool = False) -> Frames:
    """Channels are averaged. Unless it is to `keep` them, few samples are in memory at a time."""
    soundfile = _libraries()[0]
    with blaming(path), seekable(path) as file:
        try:
            with soundfile.SoundFile(file) as sound:
                return frames_of(_samples(sound), sound.samplerate, detector, keep)
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{error.error_string} Convert it to WAV or FLAC") from error


def _samples(sound: Any) -> Iterator[Array]:
    """Read on to the end: not every file states its length, or lets one seek."""
    sound.seekable, done = lambda: False, 0  # else soundfile seeks after every read
    stated = 0 if sound.frames == _UNKNOWN else sound.frames
    while len(block := sound.read(1 << 18, always_2d=True)):
        if max(stated, done := done + len(block)) > MOST_HOURS * 3600 * sound.samplerate:
            raise ValueError(f"it is longer than {MOST_HOURS} hours: cut it into parts")
        yield block.mean(axis=1)


def highest_frequency(rate: int) -> float:
    """Cepstra of two recordings can be compared only if this is the same."""
    return min(7600.0, 0.475 * rate)


def frames_of(
    blocks: Iterable[Array], rate: int, detector: Detector | None = None, keep: bool = False
) -> Frames:
    """19 cepstral coefficients from 26 mel bands up to 7.6 kHz, and each frame's loudness."""
    if rate < _LEAST_RATE:
        raise ValueError(f"speech needs at least {_LEAST_RATE} samples a second, got {rate}")
    kaldi = _libraries()[1]
    options = kaldi.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = rate, 0.0
    options.frame_opts.snip_edges, options.num_ceps = False, 20
    options.mel_opts.num_bins, options.mel_opts.high_freq = 26, highest_frequency(rate)
    computer, rows = kaldi.OnlineMfcc(options), [np.zeros((0, 20))]
    done, kept = 0, [np.zeros(0, np.float32)]
    for block in blocks:
        if not np.isfinite(block).all():
            raise ValueError("it holds samples that are not finite")
        resampled = (
            signal.resample_poly(block, RATE, rate) if (detector or keep) and len(block) else block
        )
        if detector:
            detector.hear(resampled)
        if keep:
            kept.append(resampled.astype(np.float32))
        computer.accept_waveform(rate, (block * 32768).tolist())
        new = range(done, done := computer.num_frames_ready)
        rows.append(np.array([computer.get_frame(i) for i in new], float).reshape(-1, 20))
    table = np.concatenate(rows)
    # The first column is the log energy, which digital silence would send far below any noise.
    decibels = 10 / np.log(10) * np.maximum(table[:, 0], 0.0)
    step, sound = (rate // 100) / rate, None
    seconds = np.arange(len(table)) * step
    if keep:
        padded = np.concatenate((*kept, np.zeros(2 * _HOP, np.float32)))
        sound = sliding_window_view(padded, _HOP)[(seconds * RATE).round().astype(int)]
    chances = detector.chances(seconds + step / 2) if detector else None
    return Frames(table[:, 1:], decibels, step, rate, chances, sound)


def rttm(recording: str, turns: Iterable[tuple[float, float, str]]) -> str:
    """One line for each (start, end, speaker). Fields are parted by spaces, so names have none."""
    name = regex.sub(r"[^\w.-]+", "_", recording)
    return "".join(
        f"SPEAKER {name} 1 {start:.3f} {end - start:.3f} <NA> <NA> {speaker} <NA> <NA>\n"
        for start, end, speaker in turns
    )


def voices(rate: int = 16_000) -> tuple[Array, int]:
    """Three buzzing voices that take turns at random vowels, and the sample rate."""
    rng, parts = np.random.default_rng(0), []
    for turn in range(12):
        pitch, size = [(105, 1.0), (210, 1.35), (150, 0.75)][turn % 3]
        for _ in range(rng.integers(30, 60)):
            sound = signal.sawtooth(np.arange(rate // 8) * 2 * np.pi * rng.normal(pitch, 8) / rate)
            formants = size * rng.normal([550, 1500, 2600], [70, 150, 100])
            peaks = [signal.lfilter(*signal.iirpeak(f, 8, rate), sound) for f in formants]
            sound = np.sum(peaks, axis=0)
            parts.append(0.1 * sound / sound.std())
        parts.append(np.zeros(rate // 2))
    samples = np.concatenate(parts)
    return samples + 1e-3 * rng.standard_normal(len(samples)), rate
