"""From texts to words: markup, word boundaries, stop words and phrases."""

import html
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
import stopwordsiso
from icu4py.breakers import WordBreaker
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from stickbreak.numerics.arrays import Array

# By Unicode's rules, vowel signs and joiners are parts of a word. A mark only parts phrases.
_TOKEN = r"[\p{L}\p{N}_]\w*|[^\w\s-]"
_WORD = r"\p{Lo}|\p{L}.|.\p{L}"  # one letter is a word only in scripts with no case
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_MARKUP = "|".join(
    (
        r"<!--(?s:.*?)-->|<!doctype[^<>]*>|<style\b(?s:.*?)</style>|<script\b(?s:.*?)</script>",
        r"</?[a-z][a-z0-9:-]*(\s+[a-z:-]+\s*=[^<>]*|\s*/?)>",
        r"\]\([^()\s]*[/.#][^()\s]*\)|\[/?(url|img|quote|code|b|i|u)(=[^\]]*)?\]",
        r"((https?|ftp)://|(?-u:\b)www\.)[!#-;=?-~]+|[a-z0-9._%+-]+@[a-z0-9-]+(\.[a-z0-9-]+)+",
    )
)
_STUBS = (
    "aren couldn did didn does doesn don hadn hasn haven isn just ll shouldn ve wasn weren wouldn"
)
# scikit-learn's list also holds a few words that carry meaning.
_MEANINGFUL = {"bill", "computer", "fire", "interest", "system", "cry", "mill", "thick", "thin"}
ENGLISH = (ENGLISH_STOP_WORDS | set(_STUBS.split())) - _MEANINGFUL
_LANGUAGE_SHARE, _LANGUAGE_WORDS = (
    0.04,
    8,
)  # of the tokens, and distinct words, that show a language
_PHRASE_SETTINGS = 5  # different pairs of neighbours, so that a repeated text makes no phrase
_PHRASE_SHARE, _PHRASE_NPMI = 0.5, 0.5  # of the rarer word's uses; and how far above chance
_CHUNK = 2_000_000  # characters


def without_markup(texts: Sequence[str]) -> list[str]:
    """Without HTML, links and mail addresses. A full stop stands where each was."""
    plain = pl.Series([html.unescape(text) for text in texts], dtype=pl.String)
    return plain.str.replace_all(f"(?i){_MARKUP}", " . ").to_list()


def stop_words_of(languages: Sequence[str]) -> set[str]:
    """By their ISO 639-1 codes."""
    if unknown := [code for code in languages if not stopwordsiso.has_lang(code)]:
        known = ", ".join(sorted(stopwordsiso.langs()))
        raise ValueError(f"{unknown[0]!r} is no file, and no language with stop words: {known}")
    lists = (ENGLISH if code == "en" else stopwordsiso.stopwords(code) for code in languages)
    return set[str]().union(*lists)


@dataclass(frozen=True, eq=False)
class Tokens:
    """Those of some texts in their order, numbers and marks included."""

    rows: Array
    codes: Array
    kinds: pl.Series
    """What each code stands for, in lower case."""
    n_texts: int

    @classmethod
    def of(cls, texts: Sequence[str], cleaned: bool = True) -> Self:
        """If `cleaned`, markup goes, and scripts without spaces are cut by ICU's dictionaries."""
        lengths = np.cumsum([0, *map(len, texts)])
        ends = np.unique(np.r_[0, np.flatnonzero(np.diff(lengths // _CHUNK)) + 1, len(texts)])
        sizes, codes, known = [np.zeros(0, int)], [np.zeros(0, np.int32)], dict[str, int]()
        for first, last in pairwise(ends):
            some = texts[first:last]
            column = _spaced(without_markup(some)) if cleaned else pl.Series(some, dtype=pl.String)
            lists = column.str.to_lowercase().str.extract_all(_TOKEN)
            flat = lists.explode().drop_nulls()
            own = [known.setdefault(kind, len(known)) for kind in flat.unique().sort()]
            codes.append(np.array(own, np.int32)[flat.rank("dense").to_numpy() - 1])
            sizes.append(lists.list.len().to_numpy())
        rows = np.arange(len(texts), dtype=np.int32).repeat(np.concatenate(sizes))
        return cls(rows, np.concatenate(codes), pl.Series(list(known), dtype=pl.String), len(texts))

    @cached_property
    def lettered(self) -> Array:
        """Which kinds are words."""
        return self.kinds.str.contains(_WORD).to_numpy()

    @cached_property
    def frequencies(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.kinds))

    def among(self, words: Collection[str]) -> Array:
        """Which kinds are these words."""
        return self.kinds.is_in(list(words)).to_numpy() & self.lettered

    def languages(self) -> list[str]:
        """Those whose stop words are common here, the commonest first."""
        lists = {code: self.among(stop_words_of([code])) for code in sorted(stopwordsiso.langs())}
        left, found = self.frequencies * self.lettered, list[str]()
        least = _LANGUAGE_SHARE * left.sum()
        while True:
            varied = (c for c in lists if np.count_nonzero(left[lists[c]]) >= _LANGUAGE_WORDS)
            covers = {code: left[lists[code]].sum() for code in varied}
            if max(covers.values(), default=0) <= least:
                return found
            found.append(max(covers, key=covers.__getitem__))
            left = left * ~lists[found[-1]]

    def _pairs(self) -> Array:
        """A number for each token and the next, or -1 at the end of a text."""
        pairs = self.codes[:-1] * np.int64(len(self.kinds)) + self.codes[1:]
        return np.where(self.rows[:-1] == self.rows[1:], pairs, -1)

    def phrases(self, wanted: Array) -> list[str]:
        """Pairs of `wanted` kinds that mostly come together, each with a space between."""
        pairs, codes, n = self._pairs(), self.codes, len(self.kinds)
        at = np.flatnonzero((pairs >= 0) & wanted[codes[:-1]] & wanted[codes[1:]])
        inside = np.r_[False, pairs >= 0, False]
        around = np.pad(codes, (1, 2))
        setting = around[at] * inside[at] * np.int64(n) + around[at + 3] * inside[at + 2]
        uses = pl.DataFrame({"pair": pairs[at], "setting": setting}).group_by("pair")
        found = uses.agg(pl.len(), pl.n_unique("setting")).sort("pair")
        pair, times, _ = found.filter(pl.col("setting") >= _PHRASE_SETTINGS).to_numpy().T
        (a, b), total = np.divmod(pair, max(n, 1)), self.frequencies @ wanted
        first, second = self.frequencies[a], self.frequencies[b]
        above = np.log(times / first * total / second) > _PHRASE_NPMI * np.log(total / times)
        kept = above & (times >= _PHRASE_SHARE * np.minimum(first, second)) & (a != b)
        return (self.kinds[a[kept]] + " " + self.kinds[b[kept]]).to_list()

    def joined(self, phrases: Sequence[str]) -> Self:
        """With each of the `phrases` as one token, its words joined by an underscore."""
        codes, n = {kind: code for code, kind in enumerate(self.kinds)}, len(self.kinds)
        made = {
            codes[a] * n + codes[b]: codes.setdefault(f"{a}_{b}", len(codes))
            for a, _, b in (phrase.partition(" ") for phrase in phrases)
            if max(codes.get(a, n), codes.get(b, n)) < n
        }
        at = np.flatnonzero(np.isin(pairs := self._pairs(), list(made)))
        starts = np.maximum.accumulate(np.where(np.diff(at, prepend=-2) > 1, at, 0))
        at, after = at[(at - starts) % 2 == 0], self.codes.copy()  # of two that overlap, the first
        after[at] = [made[pair] for pair in pairs[at].tolist()]
        rest = np.delete(self.rows, at + 1), np.delete(after, at + 1)
        return type(self)(*rest, pl.Series(list(codes), dtype=pl.String), self.n_texts)

    def counts(self) -> tuple[Any, list[str]]:
        """A CSR matrix (texts, words), and its words in the order of the alphabet."""
        order = self.kinds.arg_sort().to_numpy()
        order = order[(self.lettered & (self.frequencies > 0))[order]]
        columns = np.full(len(self.kinds), -1, np.int32)
        columns[order] = np.arange(len(order))
        kept = (columns := columns[self.codes]) >= 0
        cells = np.ones(np.count_nonzero(kept), np.int32), (self.rows[kept], columns[kept])
        return sparse.csr_array(cells, (self.n_texts, len(order))), self.kinds[order].to_list()


def _spaced(texts: list[str]) -> pl.Series:
    for row in pl.Series(texts, dtype=pl.String).str.contains(_UNSPACED).arg_true():
        texts[row] = " ".join(WordBreaker(texts[row], ""))
    return pl.Series(texts, dtype=pl.String)
