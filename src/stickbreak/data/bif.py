"""The Bayesian Interchange Format, as bnlearn, pgmpy, aGrUM and JavaBayes write it."""

import math
import re

import numpy as np

from stickbreak.data.network import Network
from stickbreak.data.tokens import Tokens, unexpected
from stickbreak.numerics.arrays import Array

_MARKS = set('{}()[],;|"')
_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|/\*.*|("[^"\n]*"|[^\s{}()\[\],;|"]+|\S)', re.DOTALL)


def read_bif(source: object, text: str, network: Network) -> None:
    """Add the file's variables and tables to `network`."""
    tokens, waiting = Tokens(source, text, _TOKEN), dict[str, int]()
    with tokens.locating():
        while tokens.peek():
            if tokens.skip("network"):
                _names(tokens, "{")
                _skip_properties(tokens)
                tokens.expect("}")
            elif tokens.skip("variable"):
                position = tokens.position
                waiting[_variable(tokens, network)] = position
            elif tokens.skip("probability"):
                del waiting[_probability(tokens, network)]
            elif not tokens.skip(";"):
                start = "" if tokens.position else ", or BAYES or MARKOV for a UAI file"
                raise unexpected(tokens.take(""), f"a BIF network, variable or probability{start}")
        if waiting:
            name, tokens.position = next(iter(waiting.items()))
            raise ValueError(f"{name!r} has no probability block")


def _skip_properties(tokens: Tokens) -> None:
    while tokens.skip("property"):
        while tokens.take("the ';' that ends a property") != ";":
            pass


def _names(tokens: Tokens, end: str, count: int | None = None) -> list[str]:
    """The names up to `end`. Spaces part them where commas do not, unless `count` is 1."""
    groups: list[list[str]] = [[]]
    while (token := tokens.take(repr(end))) != end:
        if token in (",", "|"):
            groups.append([])
        elif token in _MARKS:
            raise unexpected(token, f"a name or {end!r}")
        else:
            groups[-1].append(token.strip('"'))
    if len(groups) == 1 and count != 1:
        return groups[0]
    return [" ".join(words) for words in groups if words]


def _variable(tokens: Tokens, network: Network) -> str:
    if len(names := _names(tokens, "{", 1)) != 1:
        raise ValueError("a variable needs one name")
    _skip_properties(tokens)
    for token in "type", "discrete", "[":
        tokens.expect(token)
    count = tokens.count("the number of states")
    tokens.expect("]")
    tokens.expect("{")
    if len(states := _names(tokens, "}", count)) != count:
        raise ValueError(f"{names[0]!r} should have {count} states, but lists {len(states)}")
    network.add_variable(names[0], states)
    tokens.skip(";")
    _skip_properties(tokens)
    tokens.expect("}")
    return names[0]


def _probability(tokens: Tokens, network: Network) -> str:
    position = tokens.position
    tokens.expect("(")
    if not (names := _names(tokens, ")")):
        raise ValueError("a probability block needs a variable")
    child, *parents = [" ".join(names)] if " ".join(names) in network else names
    *rows, size = shape = network.shape([*parents, child])
    numbers = [network.number(parent) for parent in parents]
    table, default = np.full(shape, np.nan), None
    tokens.expect("{")
    _skip_properties(tokens)
    while not tokens.skip("}"):
        if tokens.skip("default"):
            default = _values(tokens, size)
        elif tokens.skip("("):
            if len(states := _names(tokens, ")", len(parents))) != len(parents):
                raise ValueError(f"expected {len(parents)} parent states, found {len(states)}")
            row = tuple(map(network.state_number, numbers, states))
            if not np.isnan(table[row][0]):
                raise ValueError(f"{child!r} has a second row for ({', '.join(states)})")
            table[row] = _values(tokens, size)
        else:
            tokens.expect("table")
            if not np.isnan(table).all():
                raise ValueError(f"{child!r} has a table after other probabilities")
            table[...] = np.moveaxis(_values(tokens, math.prod(shape)).reshape(size, *rows), 0, -1)
        _skip_properties(tokens)
    tokens.position = position
    if (missing := np.isnan(table[..., 0])).any():
        if default is None:
            first = np.unravel_index(missing.argmax(), rows)
            given = f" given {network.describe(zip(numbers, first, strict=True))}" if rows else ""
            raise ValueError(f"{child!r} has no probabilities{given}")
        np.copyto(table, default, where=missing[..., None])
    network.add_conditional(child, parents, table)
    return child


def _values(tokens: Tokens, count: int) -> Array:
    values = []
    while not tokens.skip(";"):
        values.append(tokens.weight("a probability or ';'"))
        tokens.skip(",")
    if len(values) != count:
        raise ValueError(f"expected {count} probabilities, found {len(values)}")
    return np.array(values)
