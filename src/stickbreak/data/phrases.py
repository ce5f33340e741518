"""Numbers, counts and users' own text, as they are shown to people."""

import re
from collections.abc import Mapping
from typing import Any

# Control codes, line breaks, changes of direction, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """One line in which users' text cannot act as control codes."""
    return _UNPRINTABLE.sub(" ", text)


def short(value: object, most: int = 60) -> str:
    """Printable text of up to `most` characters. It keeps its end, where like names differ."""
    text, end = str(value), most // 4
    return printable(text if len(text) <= most else f"{text[: most - end - 1]}…{text[-end:]}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def by_fact(opening: str, facts: Mapping[Any, str], most: int = 10) -> list[str]:
    """A sentence for each fact, which names up to `most` of the columns that it holds for."""
    sentences = []
    for fact in dict.fromkeys(facts.values()):
        names = [name for name in facts if facts[name] == fact]
        more = f" and {len(names) - most:,} more" if len(names) > most else ""
        sentences.append(f"{opening.format(fact)}: {', '.join(map(short, names[:most]))}{more}.")
    return sentences


def number(value: float) -> str:
    """Four significant digits, and every digit before the point."""
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(share: float) -> str:
    """In whole points, and 0% or 100% only if it is exactly that."""
    if 1e-12 < share <= 0.005 or 0.995 <= share < 1 - 1e-12:
        return "under 1%" if share < 0.5 else "over 99%"
    return f"{share:.0%}"
