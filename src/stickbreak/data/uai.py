"""The model and evidence files of the UAI inference competitions."""

import math
import re
import warnings
from typing import Any

import numpy as np

from stickbreak.data.network import Network, NotNormalised
from stickbreak.data.tokens import Tokens, unexpected

_TOKEN = re.compile(r"(?:#|//)[^\n]*|([^\s#]+)")
_NAMED_SCOPE = re.compile(r"^\d+(?: \d+){3,32}   # \S", re.MULTILINE)  # as aGrUM writes them


def is_uai(text: str) -> bool:
    return Tokens("", text, _TOKEN).peek().upper() in ("BAYES", "MARKOV")


def read_uai(source: object, text: str, network: Network) -> None:
    """Add the file's variables, named "0", "1" and so on, and its tables to `network`."""
    tokens, doubt = Tokens(source, text, _TOKEN), ""
    with tokens.locating():
        directed = tokens.take("BAYES or MARKOV").upper() == "BAYES"
        for v in range(tokens.count("the number of variables")):
            network.add_variable(str(v), tokens.count("a number of states"))
        scopes = []
        for _ in range(tokens.count("the number of tables")):
            arity = tokens.count("the number of variables in a table")
            scopes.append([str(tokens.count("a variable")) for _ in range(arity)])
            network.shape(scopes[-1])
        for scope in scopes:
            size = math.prod(shape := network.shape(scope))
            if (count := tokens.count("the number of entries in a table")) != size:
                raise ValueError(f"a table of shape {shape} has {size} entries, not {count}")
            position = tokens.position
            table = np.fromiter((tokens.weight("a table entry") for _ in range(size)), float)
            tokens.position, table = position, table.reshape(shape)
            if directed and scope:
                try:
                    network.add_conditional(scope[-1], scope[:-1], table)
                    continue
                except NotNormalised as error:  # some files have evidence multiplied in
                    doubt = doubt or f"{tokens.place()}: {error}, so they are taken as weights"
            network.add_factor(scope, table)
        if tokens.peek():
            raise unexpected(tokens.take(""), "the end of the file")
    if directed and _NAMED_SCOPE.search(text):
        doubt = f"{source} looks written by aGrUM, which lets the first parent change fastest"
    if doubt:
        advice = "In UAI the last variable changes fastest. If it does not here, export BIF instead"
        warnings.warn(f"{doubt}. {advice}.", stacklevel=3)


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
