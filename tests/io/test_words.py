"""From texts to words."""

import numpy as np
import pytest

from stickbreak.io import words
from stickbreak.io.texts import Documents, count_known, count_words


def words_of(*texts, stop_words=()):
    return count_words(Documents("t", list(texts)), stop_words, 1).words


def test_markup_and_links_are_not_words():
    marked = (
        'good<br>tea<BR /> <a href="x.html" class=big>caf&eacute;</a> <!-- note --> &amp; '
        "https://example.org/a?b=c www.example.org ann@example.org [milk](docs/page.md) "
        "<style>p { color: red }</style> &lt;p&gt;"
    )
    assert words_of(marked) == ["café", "good", "milk", "tea"]
    assert words_of("low <price and high> cost") == ["and", "cost", "high", "low", "price"]


@pytest.mark.parametrize(
    ("text", "some"),
    [
        ("我喜欢北京的天气。", {"喜欢", "北京", "天气"}),
        ("東京でコンピューターを買いました", {"東京", "コンピューター"}),
        ("ภาษาไทยง่าย", {"ภาษา", "ไทย", "ง่าย"}),
    ],
)
def test_scripts_without_spaces_are_cut_into_words(text, some):
    assert some <= set(words_of(text))


def test_stop_words_are_those_of_the_languages_used():
    german = "Der Hund und die Katze sind nicht in dem Haus, aber sie haben auch ein Spielzeug"
    french = "Le chien et la chatte ne sont pas dans une maison, mais ils ont aussi des jouets"
    found = count_words(Documents("t", [german, french]), None, 1)
    assert found.words == [
        "chatte",
        "chien",
        "haus",
        "hund",
        "jouets",
        "katze",
        "maison",
        "spielzeug",
    ]
    assert "de, fr" in found.notes[0] or "fr, de" in found.notes[0]
    assert words_of("the dog and a cat", stop_words=None) == ["cat", "dog"]  # dog is Danish too
    with pytest.raises(ValueError, match="'xx' is no file"):
        words.stop_words_of(["de", "xx"])


def test_phrases_are_joined_alike_in_the_fit_and_later(monkeypatch):
    monkeypatch.setattr(words, "_CHUNK", 100)
    others = np.random.default_rng(0).choice([f"w{n}" for n in range(40)], (30, 6))
    texts = [f"{a} {b} {c} New York {d} {e} {f}" for a, b, c, d, e, f in others]
    texts += ["", "new. York, new", "york", *["kind regards from Ann"] * 9]
    found = count_words(Documents("t", texts), (), 1)
    assert found.phrases == ["new york"]
    totals = dict(zip(found.words, found.counts.sum(axis=0), strict=True))
    assert (totals["new_york"], totals["new"], totals["york"]) == (30, 2, 2)
    again = count_known(Documents("t", texts), found.words, found.phrases)
    assert (again != found.counts).nnz == 0


def test_a_model_that_did_not_have_its_texts_cleaned_reads_them_as_they_are():
    documents, vocabulary = Documents("t", ["tea<br>new york"]), ["br", "new_york", "tea"]
    assert count_known(documents, vocabulary).toarray().tolist() == [[1, 0, 1]]
    assert count_known(documents, vocabulary, ["new york"]).toarray().tolist() == [[0, 1, 1]]
