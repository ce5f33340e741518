"""`stickbreak diarize`, and `apply` for its models."""

from argparse import Namespace
from pathlib import Path

import polars as pl

from stickbreak.cli.options import common_settings
from stickbreak.cli.running import Result, keep, log, writes
from stickbreak.data.phrases import counted
from stickbreak.data.text import name_of
from stickbreak.io.audio import Frames, frames_of, highest_frequency, read_frames, rttm, voices
from stickbreak.io.speech import DETECTOR, Detector, Encoder
from stickbreak.models.sequences.estimators import HDPHMM
from stickbreak.models.sequences.speakers import (
    Speech,
    find_speakers,
    find_speech,
    known_speakers,
    turns_of,
    windows_of,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import threads
from stickbreak.numerics.pool import Pool
from stickbreak.reports.observed import of_sound
from stickbreak.reports.page import image, render
from stickbreak.reports.state_figures import draw_timeline

FILES = ["report.html", "summary.json", "speakers.rttm", "segments.csv", "model.npz"]
_LONGEST_MINIMUM = 60.0


@writes(FILES)
def run(arguments: Namespace) -> Result:
    if not 0 <= arguments.min_duration <= _LONGEST_MINIMUM:
        raise ValueError(f"--min-duration must be from 0 to {_LONGEST_MINIMUM:g} seconds")
    frames, speech, vectors = _heard(arguments)
    settings = {"power": arguments.power, "rate": frames.rate, **common_settings(arguments)}
    labels, model = find_speakers(
        frames.cepstra, speech, arguments.min_duration, vectors=vectors, **settings
    )
    return _result(keep(model), labels, frames, arguments)


@writes(FILES)
def apply(arguments: Namespace, model: HDPHMM) -> Result:
    if ("projection" in model.hearing_) != (encoded := arguments.speaker_model is not None):
        how = "without --speaker-model" if encoded else "with --speaker-model: give the same one"
        raise ValueError(f"the model was fitted {how}")
    frames, speech, vectors = _heard(arguments)
    rate = model.sound_rate_ or 0
    if not encoded and highest_frequency(frames.rate) != highest_frequency(rate):
        raise ValueError(
            f"the model heard {rate:,} samples a second, but this recording has "
            f"{frames.rate:,}: resample one of the two to the lower rate"
        )
    labels = known_speakers(model, frames.cepstra, speech, vectors)
    note = "Speakers keep the model's numbers. A new voice counts as the known one most like it."
    return _result(model, labels, frames, arguments)._replace(closing=[note])


def _heard(arguments: Namespace) -> tuple[Frames, Speech, Array | None]:
    """The recording, its speech, and an encoder's vectors."""
    if len(arguments.files) > 1:
        raise ValueError("diarize takes one recording at a time")
    named, count = arguments.speaker_model, Pool(threads(arguments.jobs)).threads
    encoder = None if named is None else Encoder(named, count)
    if arguments.files:
        detector = Detector(arguments.detector or DETECTOR, count)
        log.info("reading the sound")
        frames = read_frames(arguments.files[0], detector, encoder is not None)
    else:
        samples, rate = voices()
        frames = frames_of([samples], rate, None, encoder is not None)
    # The example's voices are buzzes with silence between, so it needs no detector.
    chances = (
        frames.decibels > frames.decibels.max() - 20 if frames.chances is None else frames.chances
    )
    speech = find_speech(frames.decibels, chances)
    if encoder is None or frames.sound is None:
        return frames, speech, None
    log.info("encoding the voices")
    return frames, speech, encoder(windows_of(frames.sound, speech))


def _result(model: HDPHMM, labels: Array, frames: Frames, arguments: Namespace) -> Result:
    path = arguments.files[0] if arguments.files else Path("voices")
    turns, seconds = pl.DataFrame(turns_of(labels, frames.step)), len(labels) * frames.step
    spoken = (pl.col("end") - pl.col("start")).sum().round(3)
    totals = turns.group_by("speaker").agg(seconds=spoken, stretches=pl.len()).sort("speaker")
    speakers = totals.with_columns(share=pl.col("seconds") / pl.sum("seconds")).to_dicts()
    headline = f"{counted(len(speakers), 'speaker')} in {name_of(path)} ({seconds:,.0f} seconds)."
    summary = {
        "n_speakers": len(speakers),
        "seconds": round(seconds, 3),
        "speakers": speakers,
        "power": model.power_,
        "stop_reason": model.stop_reason_,
    }
    timeline = image(0.8 + 0.35 * len(speakers), draw_timeline, turns, len(speakers), seconds)
    page = render(
        "diarize.html",
        None,
        headline=headline,
        timeline=timeline,
        speakers=speakers,
        encoded=arguments.speaker_model is not None,
    )
    named = ((start, end, f"speaker_{k}") for start, end, k in turns.rows())
    contents = [page, summary, rttm(Path(name_of(path)).stem, named), turns, model]
    speech = totals["seconds"].sum()
    read = f"Read {seconds:,.1f} seconds at {frames.rate:,} Hz, of which {speech:,.1f} are speech."
    rows = ["  speaker {speaker:<3} {seconds:9,.1f} s {share:7.1%}".format(**s) for s in speakers]
    return Result(
        contents,
        [headline, read, *rows],
        observed=of_sound(frames.cepstra[labels >= 0]),
    )
