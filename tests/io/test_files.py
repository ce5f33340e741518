"""Margins, workbooks, limits and joining back, for the reader and through each verb."""

import errno
import gzip
import io
import json
import os
import sys
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from stickbreak.cli.main import main
from stickbreak.data import text
from stickbreak.io.outputs import write_all, write_table
from stickbreak.io.tables import formats
from stickbreak.io.tables import table as tables
from stickbreak.io.tables.reader import Options
from stickbreak.io.tables.table import read_tables
from stickbreak.io.texts import read_documents
from stickbreak.io.times import as_times

HEADER, BODY = "name,x,y\n", "a,1.5,2\nb,2.5,3\nc,3.5,4\nd,4.5,6\n"
CLEAN = pl.read_csv((HEADER + BODY).encode()).cast({"y": pl.Float64})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    Path("t").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_tables([Path("t")], Options(**options))


def workbook(**sheets):
    settings = {"default_date_format": "d/m/yy", "strings_to_formulas": False}
    with xlsxwriter.Workbook(file := io.BytesIO(), settings) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(i, 1, row)
            if name == "hidden":
                sheet.hide()
    return file.getvalue()


@pytest.mark.parametrize(
    ("above", "between", "below", "note"),
    [
        ("", "", "Lengths are in cm\n", "line 6 below the table ('Lengths are in cm')"),
        ("", "", "Source: survey, 2024\n* provisional\n", "lines 6 to 7 below"),
        ("", "", "\nCollected by Ann, May 2020\n", "line 7 below"),
        ("", "", "Total,12,15\nMean,3,3.75\n", "lines 6 to 7 below"),
        ("Title\n", "", "\x1a", "line 1 above"),
        ("```csv\n", "", "```\n", "line 1 above"),
        ("Survey, final, 2024\n\n", "", "", "line 1 above"),
        ("Station,Oslo\nYear,2020\n\n", "", "", "lines 1 to 2 above"),
        ("# one, two, three\n" * 150 + "#\n", "", "", "comments up to line 150"),
        (",Sizes,\n", "", "", "line 1 above"),
        ("", ",cm,kg\n", "", "line 2 of units"),
    ],
    ids=range(11),
)
def test_margins_are_left_out_and_named(above, between, below, note):
    table = read(above + HEADER + between + BODY + below)
    assert table.frame.equals(CLEAN)
    assert note in table.notes[1]


@pytest.mark.parametrize(
    ("content", "names", "first", "last"),
    [
        (
            HEADER + "z\n" + BODY + "New York,,\n",
            "name x y",
            ("z", None, None),
            ("New York", None, None),
        ),
        ("1,,\n1,2,3\n5,6,7\n", "1 2 3", (1, None, None), (5, 6, 7)),
        ("2024-01-01,1.5\n2024-01-02,2.5\n", "1 2", ("2024-01-01", 1.5), ("2024-01-02", 2.5)),
        ("x\n1,5\nNA\n2,5\n", "x", (1.5,), (2.5,)),
        ("x\n12 kg\n1 300 kg\n" + "14 kg\n" * 9, "x", (12,), (14,)),
        ('"x" "y"\n"a" 1.5 2\n"b" 2.5 3\n', "1 x y", ("a", 1.5, 2), ("b", 2.5, 3)),
        ("#   x    y\n 1.5   2\n12.5  13\n", "x y", (1.5, 2), (12.5, 13)),
        ('name, x\n"a, b", 1\n"c" , #DIV/0!\n', "name x", ("a, b", 1), ("c", None)),
        ("name,2010,2015\n" + BODY, "name 2010 2015", ("a", 1.5, 2), ("d", 4.5, 6)),
        ("x,x\n1,2\n\uff14,5\n", "x x(2)", (1, 2), (4, 5)),
        (
            "k,x\nCafe\u0301  noir,1\ncafé noir,2\ncafé noir,2\nCAFÉ\u00a0NOIR,3\n",
            "k x",
            ("café noir", 1),
            ("café noir", 3),
        ),
    ],
    ids=range(11),
)
def test_no_row_is_lost_or_misread(content, names, first, last):
    frame = read(content).frame
    assert [n.removeprefix("column ").replace(" ", "") for n in frame.columns] == names.split()
    assert (frame.row(0), frame.row(-1)) == (first, last)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\n" + "1,5,2,5\n" * 4, "line 2 has more cells than the header, as all rows do"),
        (HEADER + BODY + "\n" + HEADER + BODY, "line 7 has 'x'"),
        (HEADER + "z,unknown,unknown\n" + BODY, "line 2 has 'unknown'"),
        (HEADER + BODY + "e,3O,\n", "line 6 has '3O'"),
        (gzip.compress(BODY.encode())[:-9], "not a whole gzip file"),
        (workbook(a=[["x"], [1]])[:-40], "not a readable workbook"),
        (workbook(a=[["x"], [1]], b=[["y"]]), "choose one of 'a', 'b' with --sheet"),
        ('[\n  {"x": 1, "y": 2},\n  {"x": 3, "y": 5}\n]', "it is JSON: save it as CSV"),
        ("<!DOCTYPE html>\n<table><tr><td>1,2</td></tr>\n</table>", "it is HTML or XML"),
    ],
    ids=range(9),
)
def test_doubts_are_named(content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_a_workbook_keeps_every_digit_and_its_line_numbers():
    rows = {1: ["Title"], 3: ["id", "x", "day", "at"]}
    rows[4] = ["007", 1.234567890123e-12, date(2024, 1, 2), time(10, 30)]
    rows[6] = ["008", "2.5", date(2024, 2, 1), time(11)]
    content = workbook(blank=[], data=rows, hidden=[["y"], [1]])
    table = read(content, text=["id"])
    assert table.frame.rows() == [
        ("007", 1.234567890123e-12, "2024-01-02", "10:30:00"),
        ("008", 2.5, "2024-02-01", "11:00:00"),
    ]
    assert table.joined(pl.DataFrame({"row": [0, 1]})).rows() == [(0, 5, "007"), (1, 7, "008")]
    assert (
        read(content, sheet="Hidden").frame.columns
        == read(content, sheet="3").frame.columns
        == ["y"]
    )
    with pytest.raises(ValueError, match="no sheet 'z' among 'blank', 'data'"):
        read(content, sheet="z")


def test_files_are_judged_together_but_each_by_its_own_decimal_mark():
    Path("a").write_text("x,y,k\n1.5,,Tea\n2.5,,Tea\n")
    Path("b").write_text("K;X;Y\nTEA;1.234,5;7\n")
    table = read_tables([Path("a"), Path("b")], Options())
    assert table.frame.rows() == [(1.5, None, "Tea"), (2.5, None, "Tea"), (1234.5, 7, "Tea")]
    assert table.whole.columns == ["x", "y", "k"]
    Path("b").write_text("x,y,k\nsome,7,Tea\n")
    with pytest.raises(ValueError, match="b: column 'x' holds numbers, but line 2 has 'some'"):
        read_tables([Path("a"), Path("b")], Options())


def test_a_short_scale_with_a_word_in_it_is_categories():
    assert read("doors,x\n" + "2,1\n3,1\n4,1\n5more,1\n" * 10).frame.row(0) == ("2", 1)
    with pytest.raises(ValueError, match="line 4 has 'more'"):
        read("doors,x\n" + "".join(f"{i},1\n3,1\nmore,1\n" for i in range(20)))


def test_a_models_spelling_of_a_category_wins():
    assert read("k,x\nTEA,1\nTEA,2\n", categories={"k": ["Tea"]}).frame[0, "k"] == "Tea"


@pytest.mark.parametrize(
    "cell",
    ["2024-03-13T09:05:00Z", "2024-03-13 10:05:00+01:00", "3/13/2024 9:05 AM", "13.03.24 09:05"],
)
def test_times_of_day_and_zones(cell):
    assert (
        as_times(pl.Series("t", [cell, cell]), None).to_list() == [datetime(2024, 3, 13, 9, 5)] * 2
    )


def test_limits(monkeypatch):
    with pytest.raises(ValueError, match="unpacks to over 300 times its size"):
        read(gzip.compress((b"x" * 999 + b"\n") * 1000) * 1000)
    with pytest.raises(ValueError, match="over the limit of 100,000 columns"):
        read("1," * 200_000)
    with pytest.raises(ValueError, match="over the limit of 20,000,000 cells"):
        read(workbook(a={0: ["x"], 1: [1], 1_000_000: [None] * 999 + [1]}))
    monkeypatch.setattr(formats, "MOST_WORKBOOK_BYTES", 2**20)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**21))
    with pytest.raises(ValueError, match="over the limit of 1 MiB"):
        read(file.getvalue())
    monkeypatch.setattr(formats, "MOST_PARQUET_CELLS", 10)
    CLEAN.write_parquet(file := io.BytesIO())
    with pytest.raises(ValueError, match="over the limit of 10 cells"):
        read(file.getvalue())
    monkeypatch.setattr(formats, "MOST_ROW", 1000)
    with pytest.raises(ValueError, match="a line over the limit of 1,000 characters"):
        read("x" * 2000)
    monkeypatch.setattr(tables, "MOST_BYTES", 2**20)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped := io.BytesIO(b"1,2\n" * 2**21)))
    with pytest.raises(ValueError, match="standard input: it is over the limit of 1 MiB"):
        read_tables([Path("-")], Options())
    assert piped.tell() < 2**22
    Path("t").write_bytes(bytes(2**21))
    with pytest.raises(ValueError, match="over the limit of 1 MiB"):
        text.read_text(Path("t"), 2**20)


def test_written_text_is_never_a_formula():
    cells = ["=1+1", " @SUM(A1)", "-2+3", "\t=1", "a;=1", "-2.5", "a; b-c"]
    write_table(pl.DataFrame({"=a": cells, "'=a": [[1]] * 7, "n": [-1e-9] * 7}), Path("out.csv"))
    found = pl.read_csv("out.csv", has_header=False)
    expected = ["'=a", "'=1+1", "' @SUM(A1)", "'-2+3", "'\t'=1", "a;'=1", "-2.5", "a; b-c"]
    assert found[:, 0].to_list() == expected
    assert found.row(1)[1:] == ("[1]", "-1e-9")


SIDE = np.arange(40) // 10 % 2
TABLE = pl.DataFrame(np.random.default_rng(0).normal(9 * SIDE[:, None], 1, (40, 2)), ["a", "b"])
TABLE = TABLE.with_columns(
    code=pl.Series([f"=K{i}" for i in range(40)]),
    words=pl.Series(["cat dog dog puppy", "stock bond fund fund"])[SIDE],
)
VERBS = {
    "cluster": "labels.csv",
    "cluster --model dp-means": "labels.csv",
    "cluster --groups words": "labels.csv",
    "features": "features.csv",
    "regress --target b --model linear": "predictions.csv",
    "segment": "labels.csv",
    "topics": "documents.csv",
}


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def fill_the_disk_at_the_last_file(monkeypatch, capsys, arguments, out):
    """The verb must fail in one line, and leave what is in `out` as it was."""
    before = {path: f"earlier {path.name}".encode() for path in Path(out).iterdir()}
    for path, content in before.items():
        path.write_bytes(content)
    calls = iter(range(len(before) - 1, -99, -1))

    def fsync(_):
        if next(calls) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert main([*arguments, "--out", out, "--quiet"]) == 1
    assert capsys.readouterr().err.endswith("No space left on device. No file was changed\n")
    assert {path: path.read_bytes() for path in Path(out).iterdir()} == before


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_reads_workbooks_joins_back_and_survives_a_full_disk(verb, capsys, monkeypatch):
    rows = [["Title\x1b[2J"], [], TABLE.columns, *TABLE.rows()[:5], [], *TABLE.rows()[5:]]
    Path("t.xlsx").write_bytes(workbook(about=[["Read me"]], data=[*rows, ["Note: in cm"]]))
    for arguments, out in (verb.split(), "out"), (["apply", "out"], "new"):
        arguments = [arguments[0], *arguments[1:], "t.xlsx", "--sheet", "data"]
        assert main([*arguments, "--out", out]) == 0
        said, summary = capsys.readouterr().out, json.loads(Path(out, "summary.json").read_text())
        assert "Read 40 rows and 4 columns (sheet 'data')" in said
        assert "line 45 below the table ('Note: in cm'); 1 empty row." in said
        assert summary["read"][0] in said
        assert "Note: in cm" in Path(out, "report.html").read_text(encoding="utf-8")
        assert "\x1b" not in said
        found = pl.read_csv(Path(out, VERBS[verb]))
        assert found["line"].to_list() == [*range(4, 9), *range(10, 45)]
        assert found["code"].equals("'" + TABLE["code"])
    fill_the_disk_at_the_last_file(monkeypatch, capsys, arguments, "new")
    for option, taker in ("--level=0.5", "regress"), ("--time=a", "seg"), ("--column=a", "topics"):
        if not verb.startswith(taker):
            assert main([*arguments, option]) == 1
            assert f"{option.split('=')[0]} is for models from" in capsys.readouterr().err


def test_lines_of_several_files_join_back():
    Path("a").write_text("one\n\nthree\n\n\n")
    Path("b").write_text("four")
    documents = read_documents([Path("a"), Path("b")], "lines")
    assert documents.texts == ["one", "", "three", "four"]
    rows = documents.origins.joined(pl.DataFrame({"row": [2, 3]})).rows()
    assert rows == [(2, "a", 3), (3, "b", 1)]


@pytest.mark.usefixtures("no_figures")
def test_regress_names_the_line_of_a_wild_target(capsys):
    b = TABLE["b"].clone().scatter([0, 7], [None, 1e9])
    TABLE.select("a", b).write_csv("t.csv")
    assert main(["regress", "t.csv", "--target", "b"]) == 0
    said = capsys.readouterr()
    assert "1 row, such as 1e+09 at line 9." in said.out
    assert "far beyond" not in said.err


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("verb", ["infer", "diarize"])
def test_other_verbs_read_standard_input_and_survive_a_full_disk(verb, capsys, monkeypatch):
    content = gzip.compress("BAYES 1 2 1 1 0 2 0.3 0.7".encode("utf-16"))
    if verb == "diarize":
        pytest.importorskip("kaldi_native_fbank")
        from stickbreak.io.audio import voices

        monkeypatch.setattr("stickbreak.cli.diarize.Detector", lambda *_: None)  # needs no hub
        sound = voices(8000)[0][:60_000]
        pytest.importorskip("soundfile").write(file := io.BytesIO(), sound, 8000, format="WAV")
        content = file.getvalue()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert main([verb, "-", "--out", "out"]) == 0
    assert "standard input" in capsys.readouterr().out
    Path("file").write_bytes(content)
    fill_the_disk_at_the_last_file(monkeypatch, capsys, [verb, "file"], "out")


@pytest.mark.parametrize("content", ["x" * 2**21, pl.DataFrame({"x": range(10**6)})], ids=type)
def test_a_write_that_the_system_refuses_changes_nothing(content):
    resource = pytest.importorskip("resource")
    write_all(Path("out"), ["a", "b"], ["old", "old"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="No file was changed"):
            write_all(Path("out"), ["a", "b"], ["new", content])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in Path("out").iterdir()] == ["old", "old"]


@pytest.mark.parametrize("verb", ["cluster", "segment"])
def test_a_folder_of_text_tables_is_told_how_to_name_them(verb, capsys):
    Path("parts").mkdir()
    TABLE.write_csv("parts/a.csv")
    assert main([verb, "parts"]) == 1
    assert f"name the files, as in {Path('parts/*.csv')}" in capsys.readouterr().err
    assert main(["apply", "parts", "parts/a.csv"]) == 1
    assert "parts holds no model.npz" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cluster --seed -1", "--seed must be"),
        ("cluster --inference gibbs --draws 0", "--draws must be"),
        ("cluster --model dp-means --penalty 1 --rough-count 2", "of --penalty and --rough-count"),
        ("cluster --inference em", "needs --model finite"),
        ("cluster --angle-unit radians", "needs --angles"),
        ("cluster --columns n_jobs", "no column 'n_jobs'"),
        ("cluster --columns a --counts b", "column 'b' at row 0"),
        ("regress --target b --ignore B", "both --target and --ignore"),
        ("segment --duration 0", "--duration must be"),
        ("infer --method exact --draws 9", "--draws does nothing for --method exact"),
    ],
)
def test_messages_name_the_option(arguments, message, capsys):
    TABLE.write_csv("t.csv")
    assert main([*arguments.split(), "t.csv"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("review id\ttext\n1\tGood tea\n2\tCold milk\n", "--format table"),
        ('"","text"\n"1","Good tea"\n"2","Cold milk"\n', "--format table"),
        ('{"text": "Good tea"}\n' * 3, "is JSON"),
    ],
)
def test_records_are_not_taken_for_lines_of_prose(content, cause):
    (path := Path("t.txt")).write_text(content)
    with pytest.raises(ValueError, match=cause):
        read_documents([path])
    assert len(read_documents([path], "lines").texts) == 3
    path.write_text("Good tea, cold milk\nMilk, then tea\n")
    assert len(read_documents([path]).texts) == 2
