"""Who spoke when: a sticky HDP-HMM on short runs of speech, by their cepstra or embeddings."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.base import segments_of
from stickbreak.models.sequences.cavi import stays_of
from stickbreak.models.sequences.estimators import HDPHMM
from stickbreak.numerics.arrays import Array


class Speech(NamedTuple):
    """Masks of frames."""

    clear: Array
    """Those that stand above the noise, by which voices are told apart."""
    spoken: Array
    """Those, and the faint ones around them, which go to the nearest voice."""


def find_speech(decibels: Array, chances: Array) -> Speech:
    """From the loudness of each frame and a detector's `chances` of speech.

    A clear frame is a third of the way up from the noise, and within 35 dB of the top.
    """
    if len(decibels) < 100:
        raise ValueError("the recording is too short to hold speech")
    quiet, loud = np.quantile(decibels, [0.02, 0.995])
    least = max(quiet + (loud - quiet) / 3, loud - 35)
    clear = ndimage.binary_opening(decibels > least, np.ones(heuristics.LEAST_SOUND))
    spoken = ndimage.binary_propagation(chances > 0.5, mask=chances > heuristics.LIKELY_SPEECH)
    # The detector hears a turn as going on through its pauses.
    silent = ndimage.uniform_filter1d(decibels, 5) < quiet + heuristics.SILENT * (loud - quiet)
    spoken &= ~ndimage.binary_opening(silent, np.ones(heuristics.LONG_PAUSE))
    spoken = ndimage.binary_dilation(spoken, iterations=heuristics.HANGOVER)
    if not spoken.any():
        raise ValueError("no speech was found: the recording is silent, or holds other sounds")
    clear &= spoken
    return Speech(clear if clear.sum() > spoken.sum() / 4 else spoken, spoken)


def windows_of(sound: Array, speech: Speech) -> Iterator[Array]:
    """For an encoder: the samples of the speech around each block, from `sound` by frame."""
    frames = np.flatnonzero(speech.clear)
    spoken, size = np.flatnonzero(speech.spoken), heuristics.ENCODED
    for middle in np.searchsorted(
        spoken, frames[_firsts(speech, heuristics.HOP) + heuristics.HOP // 2]
    ):
        first = max(min(middle - size // 2, len(spoken) - size), 0)
        yield sound[np.resize(spoken[first : first + size], size)].ravel()


def find_speakers(
    cepstra: Array,
    speech: Speech,
    shortest: float = 1.0,
    power: Any = "auto",
    rate: int | None = None,
    vectors: Array | None = None,
    **parameters: Any,
) -> tuple[Array, HDPHMM]:
    """Each frame's speaker, or -1 where there is no `speech`, and the fitted model.

    A turn holds at least `shortest` seconds of speech. The model keeps the recording's `rate`.
    `vectors`, which are those of `windows_of`, take the place of the cepstra.
    """
    hearing, block = {}, heuristics.BLOCK if vectors is None else heuristics.HOP
    if vectors is None:
        rows, parameters["emission"] = _means(cepstra, speech), "mixture"
        power = heuristics.speaker_power(len(rows)) if power == "auto" else power
    else:
        directions = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)[2]
        hearing["projection"] = directions[: heuristics.VOICE_COMPONENTS].T.copy()
        rows = vectors @ hearing["projection"]
    model = HDPHMM(min_duration=max(1, round(100 * shortest / block)), power=power, **parameters)
    model.sound_rate_, model.hearing_ = rate, hearing
    if model.fit(rows).power_ > heuristics.ENCODED_POWER and power == "auto":
        model.set_params(power=heuristics.ENCODED_POWER).fit(rows)
    return _by_frame(model, model.labels_, cepstra, speech), model


def known_speakers(
    model: HDPHMM, cepstra: Array, speech: Speech, vectors: Array | None = None
) -> Array:
    """The same labels for another recording. A new voice goes to the known one most like it."""
    if vectors is None:
        rows = _means(cepstra, speech)
    elif (width := len(projection := model.hearing_["projection"])) == vectors.shape[1]:
        rows = vectors @ projection
    else:
        raise ValueError(f"the model's encoder gave {width} numbers, this one {vectors.shape[1]}")
    return _by_frame(model, model.predict(rows), cepstra, speech)


def _firsts(speech: Speech, block: int) -> Array:
    """Where each block begins among the clear frames. The last also has those left over."""
    if (n := np.count_nonzero(speech.clear)) < block:
        raise ValueError("no speech was found, only clicks")
    return block * np.arange(n // block)


def _means(cepstra: Array, speech: Speech) -> Array:
    firsts, clear = _firsts(speech, heuristics.BLOCK), cepstra[speech.clear]
    return np.add.reduceat(clear, firsts) / np.diff(firsts, append=len(clear))[:, None]


def _by_frame(model: HDPHMM, speakers: Array, cepstra: Array, speech: Speech) -> Array:
    """From the speaker of each block. Faint frames go to the nearest clear one."""
    block = heuristics.HOP if "projection" in model.hearing_ else heuristics.BLOCK
    clear, spoken = np.flatnonzero(speech.clear), np.flatnonzero(speech.spoken)
    nearest = np.searchsorted((clear[1:] + clear[:-1]) / 2, spoken)
    labels, found = (
        speakers[np.minimum(nearest // block, len(speakers) - 1)],
        np.full(len(cepstra), -1),
    )
    found[spoken] = _sharpened(labels, cepstra[spoken], speech.spoken, model.min_duration * block)
    return found


def _sharpened(labels: Array, cepstra: Array, spoken: Array, shortest: int) -> Array:
    """Each change moved to the frame that best parts one Gaussian a speaker, or to a pause there.

    `labels` and `cepstra` are of the `spoken` frames. Turns stay as long as the `shortest`.
    """
    scores, moved, gaps = {}, labels.copy(), np.diff(np.flatnonzero(spoken))
    voiced = ndimage.binary_erosion(spoken, iterations=heuristics.HANGOVER + 3)[spoken]
    ridge = np.diag(0.01 * cepstra.var(axis=0) + 1e-9)
    for k in np.unique(labels).tolist():
        own = cepstra[labels == k]
        whitening = np.linalg.inv(np.linalg.cholesky(np.cov(own.T, ddof=0) + ridge))
        errors = np.square((cepstra - own.mean(axis=0)) @ whitening.T).sum(axis=1)
        scores[k] = voiced * (np.log(whitening.diagonal()).sum() - 0.5 * errors)
    firsts, lengths = stays_of(labels)
    spare = ((lengths - shortest) // 2).clip(0, heuristics.REACH)
    for change, back, on in zip(firsts[1:], spare, spare[1:], strict=False):
        before, after, span = labels[change - 1], labels[change], slice(change - back, change + on)
        odds = (scores[before][span] - scores[after][span]).clip(-5, 5)
        pauses = np.minimum(gaps[span.start - 1 : span.stop], heuristics.PAUSE)
        kept = (np.append(0, odds.cumsum()) + heuristics.PAUSE_ODDS * np.log(pauses)).argmax()
        moved[span] = np.where(np.arange(back + on) < kept, before, after)
    return moved


def turns_of(labels: Array, step: float) -> dict[str, Array]:
    """The start and end, in seconds, and the speaker of each stretch. Short pauses are bridged."""
    runs = segments_of(labels, np.array([len(labels)]))
    start, stop, speaker = (runs[name][runs["state"] >= 0] for name in ("start", "stop", "state"))
    new = np.append(True, (np.diff(speaker) != 0) | (start[1:] - stop[:-1] > heuristics.PAUSE))
    times = (start[new] * step).round(3), (stop[np.roll(new, -1)] * step).round(3)
    return {"start": times[0], "end": times[1], "speaker": speaker[new]}
