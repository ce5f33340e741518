import io
import json
import shutil
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from series_helpers import hamming, planted

from stickbreak.cli.main import main
from stickbreak.io.audio import voices
from stickbreak.io.speech import DETECTOR, Detector
from stickbreak.io.times import as_times

X, LABELS = planted(400)
TABLE = pl.DataFrame(X, ["a", "<b>"]).with_columns(
    run=pl.Series(["=first"] * 250 + ["<script>"] * 150), t=np.r_[:250, :150] / 10
)
WORDS = """the quarterly figures came in late again this morning and nobody could explain why my
grandmother kept bees behind the old station for nearly forty years please put the yellow boxes on
the top shelf next to the window several people asked whether the library would stay open"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("table.csv")


def labels_of(*arguments):
    assert main(["segment", *arguments, "--out", "out", "--quiet"]) == 0
    return pl.read_csv("out/labels.csv")


def test_shuffled_rows_are_ordered_and_answered_in_place(capsys):
    order = np.random.default_rng(0).permutation(400)
    TABLE[order].write_csv("shuffled.csv")
    found = labels_of("shuffled.csv", "--sequence", "run", "--time", "t")
    assert capsys.readouterr().out.startswith("3 states in shuffled.csv (400 rows, 2 sequences).")
    assert hamming(LABELS[order], found["state"]) < 0.01
    assert found["time"].to_list() == TABLE["t"][order].to_list()
    assert set(found["sequence"]) == {"'=first", "<script>"}
    assert pl.read_csv("out/segments.csv")["rows"].sum() == 400
    assert json.loads(Path("out/summary.json").read_text())["n_states"] == 3
    assert "<script>" not in Path("out/report.html").read_text()

    assert main(["apply", "out", "shuffled.csv", "--out", "new"]) == 0
    assert pl.read_csv("new/labels.csv")["state"].equals(found["state"])
    TABLE.rename({"run": "trial"}).drop("t").write_csv("other.csv")
    assert main(["apply", "out", "other.csv", "--sequence", "trial", "--out", "new"]) == 0
    assert pl.read_csv("new/labels.csv")["state"][order].to_list() == found["state"].to_list()


def test_files_are_sequences_and_a_clock_is_no_signal(capsys):
    TABLE[:250].drop("run").write_csv("one.csv")
    TABLE[250:].select("t", "<b>", "a").write_parquet("two.parquet")
    found = labels_of("one.csv", "two.parquet")
    assert found["sequence"].to_list() == ["one.csv"] * 250 + ["two.parquet"] * 150
    assert hamming(LABELS, found["state"]) < 0.01
    assert "(the time of each row): t" in capsys.readouterr().out


def monthly(path):
    """A season whose level drops in February 2013."""
    months = pl.date_range(datetime(2000, 1, 1), datetime(2015, 12, 1), "1mo", eager=True)
    steps, noise = np.arange(192), np.random.default_rng(0).normal(size=192)
    sales = 50 + 6 * np.sin(steps * np.pi / 6) - 8 * (steps >= 157) + noise
    pl.DataFrame({"time": months, "sales": sales}).write_csv(path)


def test_changes_are_dated_and_forecasts_scored(capsys):
    monthly("sales.csv")
    labels_of("sales.csv", "--forecast", "14", "--level", "0.8")
    assert "2013-02-01: state 0 to 1, probability 1.00" in capsys.readouterr().out
    assert pl.read_csv("out/changes.csv")["latest_time"].to_list() == ["2013-02-01"]
    future = pl.read_csv("out/forecast.csv")
    assert future["time"][[0, -1]].to_list() == ["2016-01-01", "2017-02-01"]
    np.testing.assert_allclose(
        future["forecast"], 42 + 6 * np.sin(np.arange(14) * np.pi / 6), atol=1.5
    )
    summary = json.loads(Path("out/summary.json").read_text())
    (score,) = summary["forecast"]["scores"]
    assert (summary["kind"], score["rows"], score["period"]) == ("change-points", 14, 12)
    assert score["error"] < score["naive_error"] < 2
    assert "2013-02-01 to 2013-02-01" in Path("out/report.html").read_text()


@pytest.mark.parametrize("clock", ["month", "year", "shuffled", "row"])
def test_dates_or_a_clock_in_order_serve_as_the_time(clock, capsys):
    monthly("sales.csv")
    table = pl.read_csv("sales.csv").rename({"time": "month"})
    table = table.with_columns(
        shuffled=pl.col("month").shuffle(0), year=1800 + np.arange(192), row=np.arange(192)
    )
    table.select(clock, "sales").write_csv("sales.csv")
    labels_of("sales.csv", "--model", "change-points")
    at = {"month": "2013-02-01", "year": "1957"}.get(clock, "row 157")
    assert f"1 change, at {at}." in Path("out/report.html").read_text()
    assert ("give --time" in capsys.readouterr().out) == (clock == "shuffled")
    assert main(["apply", "out", "sales.csv", "--out", "new", "--quiet"]) == 0
    assert f"1 change, at {at}." in Path("new/report.html").read_text()


def test_a_total_that_only_rises_is_a_signal_and_its_years_are_not():
    steps = np.random.default_rng(0).uniform(1, 2, 80) + np.repeat([0, 6], 40)
    pl.DataFrame({"year": 1900 + np.arange(80), "people": steps.cumsum()}).write_csv("people.csv")
    labels_of("people.csv")
    assert pl.read_csv("out/changes.csv")["time"].to_list() in ([1939], [1940], [1941])


def test_other_levels_come_from_the_fit_or_from_its_file(capsys):
    monthly("sales.csv")
    found = labels_of("sales.csv", "--model", "change-points", "--count", "4")
    assert found["state"].n_unique() == 4
    for option, count in (["--count", "1"], 1), (["--count", "2", "--split", "0"], 3):
        assert main(["apply", "out", "sales.csv", *option, "--out", "new", "--quiet"]) == 0
        assert pl.read_csv("new/labels.csv")["state"].n_unique() == count
    labels_of("table.csv", "--sequence", "run", "--order", "1", "--forecast", "2")
    assert json.loads(Path("out/summary.json").read_text())["model"] == "HDPHMM"
    assert main(["apply", "out", "table.csv", "--count", "2"]) == 1
    assert "it has no tree" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "shuffled"), [("big.csv", 0), ("big.parquet", 0), ("big.csv", 1)])
def test_a_large_file_is_streamed_unless_it_needs_sorting(name, shuffled, monkeypatch):
    monkeypatch.setattr("stickbreak.cli.reading.LARGE_BYTES", 1000)
    monkeypatch.setattr("stickbreak.models.sequences.heuristics.MOST_HELD", 1000)
    if not shuffled:
        monkeypatch.delattr("stickbreak.cli.segment.read_sequences")
    monkeypatch.setattr("stickbreak.cli.segment._DRAWN", 500)
    rng, states = np.random.default_rng(0), np.repeat([0, 1, 0, 1], [9000, 4001, 12_000, 4999])
    times = np.datetime64("2024-01-01") + np.r_[:20_000, :10_000].astype("m8[m]").astype("m8[us]")
    table = pl.DataFrame(
        {"sequence": np.arange(30_000) // 20_000, "time": times, "y": rng.normal(12 * states)}
    )
    order = rng.permutation(30_000) if shuffled else np.arange(30_000)
    table = table.rename({"time": "time" if shuffled else "taken"})  # which is found unasked
    table = table[np.r_[0, order[order > 0]]].with_columns(truth=pl.col("y") > 6)
    if name.endswith("csv"):
        table.write_csv(name)
    else:
        table.write_parquet(name, row_group_size=7000)
    found = labels_of(name, "--ignore", "truth", "--model", "change-points", "--forecast", "2")
    assert (found["state"] == table["truth"]).all()
    assert (found["sequence"] == table["sequence"]).all()
    changes = pl.read_csv("out/changes.csv", try_parse_dates=True)
    assert changes["time"].to_list() == times[[9000, 13_001, 25_001]].tolist()
    np.testing.assert_allclose(
        pl.read_csv("out/forecast.csv")["forecast"], [0, 0, 12, 12], atol=0.3
    )
    assert main(["apply", "out", name, "--out", "new", "--quiet"]) == 0
    assert pl.read_csv("new/labels.csv")["state"].equals(found["state"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("segment table.csv --time t", "--sequence"),
        ("segment table.csv --time run", "is not a time"),
        ("segment table.csv --sequence nothing", "no column 'nothing'"),
        ("segment table.csv --model beta-process --mixture", "need --model hdp"),
        ("segment table.csv --model windows --order 1", "need --model hdp"),
        ("segment table.csv --order 1 --count 2", "do not go with --model hdp"),
        ("segment table.csv --forecast 0", "--forecast must be"),
        ("diarize table.csv table.csv", "one recording"),
        ("diarize table.csv --min-duration nan", "--min-duration"),
    ],
)
def test_errors_name_their_cause(arguments, message, capsys):
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("stickbreak-out").exists()


@pytest.mark.parametrize(
    "written",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y %H:%M",
        "%d.%m.%Y",
        "%b %d, %Y",
        "%Y/%m/%d",
        "%Y-%m-%dT%H:%MZ",
    ],
)
def test_spellings_of_dates(written):
    dates = [datetime(2024, 1, 1) + timedelta(day) for day in range(40)]
    text = pl.Series("when", [date.strftime(written) for date in dates])
    assert as_times(text, None).to_list() == dates


def test_dates_that_read_two_ways_need_a_format():
    text = pl.Series("when", ["01/02/2024", "02/02/2024"])
    with pytest.raises(ValueError, match="reads two ways"):
        as_times(text, None)
    assert as_times(text, "%d/%m/%Y")[0] == datetime(2024, 2, 1)


@pytest.fixture
def soundfile():
    pytest.importorskip("kaldi_native_fbank")
    return pytest.importorskip("soundfile")


@pytest.fixture
def detector(soundfile):
    """The default one, from the hub. Only a hub that cannot be reached skips a test."""
    try:
        return Detector()
    except ValueError as error:
        if "could not be had" not in str(error):
            raise
        pytest.skip("the hub cannot be reached")


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
@pytest.mark.parametrize("voices", [["en-us"], ["en-us+m1", "en+f2", "en-gb-scotland+m7"]])
def test_a_synthesised_conversation(voices, detector, soundfile):
    metrics = pytest.importorskip("pyannote.metrics.diarization")
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.database.util import load_rttm

    rng, parts, truth, now = np.random.default_rng(0), [], Annotation(), 0.0
    for turn in range(4 * len(voices) + 2):
        voice, words = voices[turn % len(voices)], rng.choice(WORDS.split(), rng.integers(8, 25))
        command = ["espeak-ng", "--stdout", "-z", "-v", voice, " ".join(words)]
        spoken, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
        truth[Segment(now, now + len(spoken) / rate)] = voice
        parts += [0.8 * spoken, np.zeros(int(rate * rng.uniform(0.2, 1.5)))]
        now = sum(map(len, parts)) / rate
    sound = np.concatenate(parts)
    soundfile.write("our talk.wav", sound[:, None] + rng.normal(0, 0.002, (len(sound), 2)), rate)
    assert main(["diarize", "our talk.wav", "--out", "out", "--quiet"]) == 0
    found = load_rttm("out/speakers.rttm")["our_talk"]
    assert len(found.labels()) == len(voices)
    error = metrics.DiarizationErrorRate(collar=0.25)(truth, found, uem=Timeline([Segment(0, now)]))
    assert error < 0.05


def test_sound_without_speech_is_refused(soundfile, detector, capsys):
    soundfile.write("silence.wav", np.zeros(32_000), 16_000)
    soundfile.write("empty.wav", np.zeros(0), 16_000)
    for name, message in ("silence.wav", "silent"), ("empty.wav", "short"), ("table.csv", "WAV"):
        assert main(["diarize", name]) == 1
        assert message in capsys.readouterr().err


def test_a_model_of_speakers_knows_them_in_another_recording(soundfile, detector, capsys):
    samples, rate = voices()
    soundfile.write("end.wav", samples[len(samples) // 2 :], rate)
    soundfile.write("slow.wav", samples, 6000)
    assert main(["diarize", "--example", "voices", "--out", "all", "--quiet"]) == 0
    assert main(["apply", "all", "end.wav", "--out", "end", "--quiet"]) == 0
    whole, end = (pl.read_csv(f"{name}/segments.csv") for name in ("all", "end"))
    middles = (end["start"] + end["end"]) / 2 + len(samples) // 2 / rate
    expected = whole["speaker"][whole["start"].search_sorted(middles) - 1]
    assert end["speaker"].n_unique() > 1
    assert end["speaker"].to_list() == expected.to_list()
    assert main(["apply", "all", "slow.wav"]) == 1
    assert "resample" in capsys.readouterr().err


def turns_are_right(folder):
    """Whether the three voices of the example take their twelve turns."""
    speakers = pl.read_csv(f"{folder}/segments.csv")["speaker"].rle().struct["value"].to_list()
    return len(set(speakers)) == 3 and speakers == 4 * speakers[:3]


def test_noise_and_music_are_not_speech(soundfile, detector, capsys):
    rng = np.random.default_rng(0)
    chord = np.sin(np.outer(np.arange(80_000), [0.1, 0.125, 0.15])).sum(axis=1) / 10
    soundfile.write("other.wav", np.r_[rng.normal(0, 0.1, 80_000), np.zeros(16_000), chord], 16_000)
    assert main(["diarize", "other.wav"]) == 1
    assert "no speech was found" in capsys.readouterr().err


def test_the_detector_keeps_time_however_the_sound_is_cut(detector):
    sound, rate = voices()
    sound, seconds, other = sound[: 27 * rate].copy(), np.arange(2700) / 100, Detector()
    sound[17 * rate : 19 * rate] = 0.0
    detector.hear(sound)
    for block in np.array_split(sound, 7):
        other.hear(block)
    np.testing.assert_array_equal(chances := detector.chances(seconds), other.chances(seconds))
    assert chances[1730:1870].max() < 0.5 < np.median(chances)


def write_encoder(path, shape):
    """It gives the spectrum's peaks in a window, or how much each mel band varies."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    body = "y = ReduceL2 <axes = [1], keepdims = 0> (x)"
    if len(shape.split(",")) == 2:
        body = """axis = Constant <value = int64[1] {1}> ()
            rows = Unsqueeze(x, axis)
            bands = Conv <strides = [37]> (rows, waves)
            sizes = ReduceL2 <axes = [2], keepdims = 0> (bands)
            y = Sqrt(sizes)"""
    head = '<ir_version: 8, opset_import: ["" : 13]>'
    model = onnx.parser.parse_model(f"{head} g (float[{shape}] x) => (float[n, d] y) {{{body}}}")
    waves = np.cos(np.outer(np.linspace(0.1, 1.4, 24), np.arange(96))) * np.hanning(96)
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(waves[:, None].astype("f4"), "waves")
    )
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path)


def test_a_speaker_encoder_from_a_folder(soundfile, capsys):
    write_encoder("waves/model.onnx", "n, t")
    write_encoder("bands.onnx", "n, t, 80")
    write_encoder("other.onnx", "n, t, 7")
    example = ["--example", "voices", "--quiet"]
    assert main(["diarize", *example, "--speaker-model", "waves", "--out", "out"]) == 0
    assert main(["apply", "out", *example, "--speaker-model", "waves", "--out", "new"]) == 0
    assert turns_are_right("out")
    assert pl.read_csv("new/segments.csv").equals(pl.read_csv("out/segments.csv"))
    for given, message in (
        ([], "give the same one"),
        (["--speaker-model", "bands.onnx"], "gave 24 numbers, this one 80"),
        (["--speaker-model", "other.onnx"], "must take one input"),
        (["--speaker-model", "table.csv"], "cannot be read as an ONNX model"),
    ):
        assert main(["apply", "out", *example, *given]) == 1
        assert message in capsys.readouterr().err
    assert main(["diarize", "table.csv", "--detector", "bands.onnx"]) == 1
    assert "is no detector of speech" in capsys.readouterr().err


def test_a_speaker_encoder_from_the_hubs_cache_and_a_hub_out_of_reach(
    soundfile, capsys, monkeypatch
):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(Path("cache").resolve()))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    for name in "refs", "snapshots":
        Path("cache/models--some--encoder", name).mkdir(parents=True)
    Path("cache/models--some--encoder/refs/main").write_text("a" * 40)
    write_encoder(f"cache/models--some--encoder/snapshots/{'a' * 40}/voices.onnx", "n, t")
    assert main(["diarize", "--example", "voices", "--speaker-model", "some/encoder"]) == 0
    assert turns_are_right("stickbreak-out")
    assert main(["diarize", "table.csv"]) == 1
    message = capsys.readouterr().err
    assert DETECTOR in message
    assert "give that to --detector" in message
