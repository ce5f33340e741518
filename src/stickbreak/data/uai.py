"""The model and evidence files of the UAI inference competitions."""

import math
import re
import warnings
from typing import Any

import numpy as np

from stickbreak.data.network import Network, sums_to_one
from stickbreak.data.tokens import Tokens, unexpected
from stickbreak.numerics.arrays import Array

_TOKEN = re.compile(r"(?:#|//)[^\n]*|([^\s#]+)")
_NAMED_SCOPE = re.compile(r"^\d+(?: \d+){3,32}   # \S", re.MULTILINE)  # as aGrUM writes them


def is_uai(text: str) -> bool:
    return Tokens("", text, _TOKEN).peek().upper() in ("BAYES", "MARKOV")


def read_uai(source: object, text: str, network: Network) -> None:
    """Add the file's variables, named "0", "1" and so on, and its tables to `network`."""
    tokens = Tokens(source, text, _TOKEN)
    with tokens.locating():
        directed = tokens.take("BAYES or MARKOV").upper() == "BAYES"
        for v in range(tokens.count("the number of variables")):
            network.add_variable(str(v), tokens.count("a number of states"))
        scopes = []
        for _ in range(tokens.count("the number of tables")):
            arity = tokens.count("the number of variables in a table")
            scopes.append([str(tokens.count("a variable")) for _ in range(arity)])
            network.shape(scopes[-1])
        tables, positions = [], []
        for shape in map(network.shape, scopes):
            size = math.prod(shape)
            if (count := tokens.count("the number of entries in a table")) != size:
                raise ValueError(f"a table of shape {shape} has {size} entries, not {count}")
            positions.append(tokens.position)
            entries = (tokens.weight("a table entry") for _ in range(size))
            tables.append(np.fromiter(entries, float).reshape(shape))
        if tokens.peek():
            raise unexpected(tokens.take(""), "the end of the file")

        tables, note = _reorder(source, text, tables) if directed else (tables, "")
        for scope, table, tokens.position in zip(scopes, tables, positions, strict=True):
            if directed and scope and sums_to_one(table).all():
                network.add_conditional(scope[-1], scope[:-1], table)
                continue
            network.add_factor(scope, table)
            if directed and not note:  # some files have their evidence multiplied in
                note = f"{tokens.place()}: rows that do not sum to 1 are taken as plain weights"
    if note:
        warnings.warn(note, stacklevel=3)


def _reorder(source: object, text: str, tables: list[Array]) -> tuple[list[Array], str]:
    """The format has the last variable change fastest. Two writers of BAYES files do not."""
    if _NAMED_SCOPE.search(text):
        turned = [table.reshape(*table.shape[-2::-1], -1) for table in tables]
        turned = [np.moveaxis(table.T, 0, -1) for table in turned]
        return turned, f"{source} looks written by aGrUM: read with the first parent fastest"
    if not all(sums_to_one(table).all() for table in tables):
        turned = [table.reshape(table.shape[::-1]).T for table in tables]
        if all(sums_to_one(table).all() for table in turned):
            return turned, f"{source} looks written by pgmpy: read with the first variable fastest"
    return tables, ""


def read_evidence(source: object, text: str, network: Network) -> dict[Any, Any]:
    """Pairs of numbers after their count. Older files put a count of cases, 1, before that."""
    tokens, variables = Tokens(source, text, _TOKEN), list(network.variables.items())
    length, evidence = sum(1 for match in _TOKEN.finditer(text) if match[1]), dict[Any, Any]()
    with tokens.locating():
        count = tokens.count("the number of observed variables")
        if count == 1 and length % 2 == 0:
            count, length = tokens.count("the number of observed variables"), length - 1
        if length != 1 + 2 * count:
            raise ValueError(
                f"expected one case, with {count} pairs of a variable and a state, "
                f"but {length - 1} numbers follow"
            )
        for _ in range(count):
            if (v := tokens.count("a variable")) >= len(variables):
                raise ValueError(f"there is no variable {v}: the last is {len(variables) - 1}")
            name, states = variables[v]
            if (s := tokens.count("a state")) >= len(states):
                raise ValueError(f"variable {v} has no state {s}: the last is {len(states) - 1}")
            if evidence.setdefault(name, states[s]) != states[s]:
                raise ValueError(f"variable {v} is given two states")
    return evidence
