"""`FactorGraph`: p(x) = Π f(x_f) / Z, for discrete x and tables f over a few variables each."""

import itertools
import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import networkx as nx
import numpy as np

from stickbreak.models.graphical import columns, formats, junction, learning
from stickbreak.models.graphical.arrows import Arrows
from stickbreak.models.graphical.gibbs import gibbs
from stickbreak.models.graphical.graph import (
    Graph,
    Impossible,
    NotFound,
    flatten,
    log_weight,
    observe,
)
from stickbreak.models.graphical.loopy import loopy_best, loopy_marginals
from stickbreak.models.graphical.mean_field import mean_field_marginals
from stickbreak.models.graphical.methods import Account, Methods, Outcome, Settings, solve
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, positive, whole
from stickbreak.numerics.missing import floats, is_gap

Evidence = Mapping[Any, Any] | None


MOST_ENTRIES = 2**25  # in all tables together
MOST_STATES = 2**22  # of all variables together
MOST_AXES = 32
_MOST_JOINT = 2**20
_ESTIMATES: Methods = {"loopy": loopy_marginals, "mean_field": mean_field_marginals}
_MARGINALS: Methods = {"exact": junction.exact_marginals, **_ESTIMATES, "gibbs": gibbs}


Factor = tuple[tuple[int, ...], Array]
"""Variables and their table. The garbage collector lets go of a plain tuple, but no subclass."""


class Answer(Account, dict[Any, Any]):
    """A dictionary with an account. A number finds the name that spells it."""

    def __missing__(self, name: Any) -> Any:
        if str(name) not in self:
            raise KeyError(name)
        return self[str(name)]


class State(Answer):
    """A state for every variable."""

    log_weight: float
    """The log product of the factors: in a Bayesian network, the log joint probability."""


class Estimate(Account, float):
    """A number with an account."""


def pairs(evidence: Evidence) -> Iterable[tuple[Any, Any]]:
    if evidence is None:
        return ()
    if not hasattr(evidence, "items"):
        raise ValueError(f"evidence must map names to states, got {evidence!r}")
    return evidence.items()


class FactorGraph:
    """A Bayesian network, a Markov network, or a mixture of the two.

    Build one with `add_variable`, `add_conditional` and `add_factor`, `read` a file, or `learn`
    from rows. A name or state may be any hashable value, and is matched by its text: 1 finds "1".

    Every query takes `evidence`, as {name: state}, and a `method`. The default, "auto", is exact
    if that fits in `max_memory`. Every answer has the attributes `method`, `converged`,
    `stop_reason` and `n_iter`, and one that did not converge also warns. Further keywords:

    max_memory : bytes that the junction tree may take, default 1 GiB
    max_iter, tol : most sweeps of "loopy" or "mean_field", 1000, and the change to stop at, 1e-6
    damping : share of each old message kept by "loopy"; by default none until progress stalls
    n_draws, n_warmup, n_chains : for "gibbs", 2000 sweeps after 500, in each of 4 chains
    random_state, n_jobs : the seed, and threads for chains, by default every core
    """

    learned: learning.Learning | None = None
    """After `learn`: the Dirichlet `posteriors` by name, and EM's `trace` and `stop_reason`."""

    def __init__(self) -> None:
        self._names: list[Hashable] = []
        self._states: list[Sequence[Hashable]] = []
        self._numbers: dict[str, int] = {}
        self._state_numbers: dict[int, dict[str, int]] = {}
        self._conditionals: dict[int, Factor] = {}
        self._factors: list[Factor] = []
        self._arrows = Arrows()
        self._n_states = self._n_entries = 0
        self._flat: tuple[tuple[int, int], Graph] | None = None

    def __contains__(self, name: Any) -> bool:
        return str(name) in self._numbers

    @property
    def variables(self) -> dict[Any, tuple[Any, ...]]:
        """The states of each variable, in the order that tables and results use."""
        return dict(zip(self._names, map(tuple, self._states), strict=True))

    def add_variable(self, name: Hashable, states: int | Iterable[Hashable] = 2) -> Self:
        """Add a variable with the states listed, or with that many numbered from 0."""
        if name in self:
            raise ValueError(f"there is already a variable {name!r}")
        if isinstance(states, str) or not isinstance(states, Integral | Iterable):
            raise ValueError(f"the states of {name!r} must be a list or a count, got {states!r}")
        listed = tuple(states) if isinstance(states, Iterable) else range(min(states, 2**40))
        if not listed:
            raise ValueError(f"{name!r} needs at least one state")
        if self._n_states + len(listed) > MOST_STATES:
            raise ValueError(f"{name!r} takes the model past its limit of {MOST_STATES:,} states")
        if isinstance(listed, tuple) and len(set(map(str, listed))) < len(listed):
            raise ValueError(f"{name!r} lists a state twice")
        self._numbers[str(name)] = len(self._names)
        self._names.append(name)
        self._states.append(listed)
        self._n_states += len(listed)
        return self

    def add_factor(self, variables: Any, table: Any) -> Self:
        """Multiply the model by a table of weights, with one axis for each of `variables`."""
        self._factors.append(factor := self._checked(variables, table))
        self._n_entries += factor[1].size
        return self

    def add_conditional(self, child: Hashable, parents: Any, table: Any) -> Self:
        """Give P(child | parents): one axis for each parent, and a last one that sums to 1."""
        variables, values = self._checked([*self._listed(parents), child], table)
        *tails, head = variables
        if head in self._conditionals:
            raise ValueError(f"{child!r} has a conditional table already")
        for tail in tails:
            if self._arrows.leads(head, tail):
                raise ValueError(f"{self._names[tail]!r} as a parent of {child!r} makes a cycle")
        if not (right := formats.sums_to_one(values)).all():
            row = np.unravel_index(right.argmin(), right.shape)
            given = f" given {self.describe(zip(tails, row, strict=True))}" if tails else ""
            total = sum(values[row].tolist())
            raise ValueError(f"the probabilities of {child!r}{given} sum to {total:.4g}, not 1")
        self._conditionals[head] = variables, values / values.sum(-1, keepdims=True)
        self._arrows.add(tails, head)
        self._n_entries += values.size
        return self

    def number(self, name: Any) -> int:
        """The position of a variable."""
        if (number := self._numbers.get(str(name))) is None:
            raise ValueError(f"there is no variable {name!r}{_hint(name, self._numbers)}")
        return number

    def state_number(self, variable: int, state: Any) -> int:
        """The position of a state, for the variable at this position."""
        if variable not in self._state_numbers:
            self._state_numbers[variable] = {
                str(s): i for i, s in enumerate(self._states[variable])
            }
        if str(state) not in (texts := self._state_numbers[variable]):
            raise ValueError(
                f"{self._names[variable]!r} has no state {state!r}{_hint(state, texts)}"
            )
        return texts[str(state)]

    def describe(self, pairs: Iterable[tuple[int, Any]]) -> str:
        """Positions of variables and states, as name=state."""
        return brief([f"{self._names[v]}={self._states[v][s]}" for v, s in pairs])

    def shape(self, variables: Any) -> tuple[int, ...]:
        """The shape of a table over `variables`, if the model has room for one."""
        numbers = [self.number(name) for name in self._listed(variables)]
        if len(numbers) > MOST_AXES:
            raise ValueError(f"a table has {len(numbers)} variables; the limit is {MOST_AXES}")
        if len(set(numbers)) < len(numbers):
            twice = max(numbers, key=numbers.count)
            raise ValueError(f"a table names {self._names[twice]!r} twice")
        shape = tuple(len(self._states[v]) for v in numbers)
        if self._n_entries + math.prod(shape) > MOST_ENTRIES:
            raise ValueError(f"the tables would pass their limit of {MOST_ENTRIES:,} entries")
        return shape

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The model in a BIF or UAI file, which may be gzipped."""
        formats.read_model(path, model := cls())
        if not model._names:
            raise ValueError(f"{path} has no variables")
        return model

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save a Bayesian network as BIF, from which `read` gives names and states as text."""
        if self._factors or not 0 < len(self._conditionals) == len(self._names):
            raise ValueError("BIF needs a conditional table for each variable, and no other factor")
        formats.write_bif(
            path, self.variables, [self._conditionals[v] for v in range(len(self._names))]
        )

    @classmethod
    def learn(
        cls,
        frame: Any,
        parents: Mapping[Any, Any],
        *,
        states: Mapping[Any, Any] | None = None,
        prior: float = 1.0,
        max_iter: int = 1000,
        tol: float = 1e-6,
        max_memory: float = 2**30,
    ) -> Self:
        """The Bayesian network with these `parents`, {child: [parents]}, learned from a frame.

        Its variables are the columns that are named, with the values in them as states, unless
        `states` lists those. Tables are posterior means, under a Dirichlet prior that counts
        `prior` rows in every cell. Gaps take EM, until an iteration gains under `tol` nats a row.
        """
        (settings := Settings(max_memory, max_iter, tol)).check()
        prior, model = positive("prior", prior), cls()
        if not isinstance(parents, Mapping) or not parents:
            raise ValueError(f"parents must be like {{child: [parents]}}, got {parents!r}")
        if not isinstance(states, Mapping | None):
            raise ValueError(f"states must be like {{name: [states]}}, got {states!r}")
        above = {str(child): list(map(str, model._listed(own))) for child, own in parents.items()}
        codes = model._add_columns(frame, [*above, *itertools.chain(*above.values())], states or {})
        for name in model._names:  # flat tables, so that the structure is checked before any work
            shape = model.shape([*(own := above.get(str(name), [])), name])
            model.add_conditional(name, own, np.full(shape, 1 / shape[-1]))
        sizes = list(map(len, model._states))
        scopes = [list(model._conditionals[v][0]) for v in model._arrows.order(len(sizes))]
        found, trace, reason = learning.learn(codes, sizes, scopes, prior, settings)
        posteriors = {}
        for scope, counts in zip(scopes, found, strict=True):
            model._conditionals[scope[-1]][1][...] = counts / counts.sum(-1, keepdims=True)
            posteriors[model._names[scope[-1]]] = counts
        model.learned = learning.Learning(posteriors, trace, reason)
        return model

    def _add_columns(self, frame: Any, names: list[str], states: Mapping[Any, Any]) -> Array:
        """Add these columns as variables. Gives variables x rows of states, with -1 for a gap."""
        table = nw.from_native(frame, pass_through=True)
        if not isinstance(table, nw.DataFrame) or not len(table):
            raise ValueError("the rows must be a pandas, polars or Arrow frame, and not be empty")
        present, listed = (
            {str(name): name for name in table.columns},
            {str(name): own for name, own in states.items()},
        )
        wanted = set(names)
        if absent := [name for name in names if name not in present]:
            raise ValueError(f"there is no column {absent[0]!r}{_hint(absent[0], present)}")
        if unused := listed.keys() - wanted:
            raise ValueError(f"states lists {min(unused)!r}, which parents does not name")
        codes = np.empty((len(wanted), len(table)), np.int32)
        for v, name in enumerate(name for text, name in present.items() if text in wanted):
            values, places = columns.factorized(table.get_column(name))
            if all(value is None for value in values):
                raise ValueError(f"column {name!r} has no values")
            own = listed[str(name)] if str(name) in listed else columns.states_among(name, values)
            self.add_variable(name, own)
            numbers = [-1 if value is None else self.state_number(v, value) for value in values]
            np.array([*numbers, -1], np.int32).take(places, out=codes[v], mode="wrap")
        return codes

    def read_evidence(self, path: str | os.PathLike[str]) -> dict[Any, Any]:
        """The evidence in a UAI evidence file, which numbers variables and states from 0."""
        return formats.read_evidence(path, self)

    def marginals(self, evidence: Evidence = None, method: str = "auto", **settings: Any) -> Answer:
        """{name: probabilities of its states}, by "exact", "loopy", "mean_field" or "gibbs"."""
        graph = self._flattened()
        outcome = self._ask(graph, self._observed(evidence), _MARGINALS, method, settings)
        pieces = (outcome.values[a:b] for a, b in itertools.pairwise(graph.slots.tolist()))
        return Answer(zip(self._names, pieces, strict=True)).reached_by(outcome)

    def log_partition(
        self, evidence: Evidence = None, method: str = "auto", **settings: Any
    ) -> Estimate:
        """The natural log of the total weight: in a Bayesian network, log P(evidence).

        "loopy" gives the Bethe estimate, and "mean_field" a lower bound, the ELBO.
        """
        ways: Methods = {"exact": junction.exact_total, **_ESTIMATES}
        outcome = self._ask(self._flattened(), self._observed(evidence), ways, method, settings)
        assert outcome.log_partition is not None
        return Estimate(outcome.log_partition).reached_by(outcome)

    def joint(
        self, variables: Any, evidence: Evidence = None, method: str = "auto", **settings: Any
    ) -> Answer:
        """{(a state of each variable): probability}, by "exact" or "gibbs"."""
        names, observed = self._listed(variables), self._observed(evidence)
        numbers, shape = [self.number(name) for name in names], self.shape(names)
        if not names or (size := math.prod(shape)) > _MOST_JOINT:
            raise ValueError(f"a joint needs a variable, and at most {_MOST_JOINT:,} states")

        def count(graph: Graph, settings: Settings, size: int) -> Outcome:
            outcome = gibbs(graph, settings, settings.n_draws * settings.n_chains)
            draws = [outcome.values[:, v] + observed.get(v, 0) for v in numbers]
            counts = np.bincount(np.ravel_multi_index(draws, shape), minlength=size)
            return outcome._replace(values=counts / counts.sum())

        graph = self._flatten((tuple(numbers), np.ones(shape)))
        ways: Methods = {"exact": junction.exact_joint, "gibbs": count}
        outcome = self._ask(graph, observed, ways, method, settings, size)
        states = itertools.product(*(self._states[v] for v in numbers))
        return Answer(zip(states, outcome.values.tolist(), strict=True)).reached_by(outcome)

    def most_probable(
        self, evidence: Evidence = None, method: str = "auto", **settings: Any
    ) -> State:
        """{name: state} of highest joint probability, by "exact" or "loopy" max-product."""
        graph, observed = self._flattened(), self._observed(evidence)
        ways: Methods = {"exact": junction.exact_best, "loopy": loopy_best}
        outcome = self._ask(graph, observed, ways, method, settings)
        state = outcome.values
        state[list(observed)] = list(observed.values())
        best = State((self._names[v], self._states[v][s]) for v, s in enumerate(state))
        best.log_weight = log_weight(graph, np.ones(len(graph.children), bool), state)
        return best.reached_by(outcome)

    def sample(
        self, n: int = 1, evidence: Evidence = None, method: str = "auto", **settings: Any
    ) -> Answer:
        """{name: its state in each of `n` draws}. "exact" draws are independent, "gibbs" not."""
        graph, observed = self._flattened(), self._observed(evidence)
        ways: Methods = {"exact": junction.exact_samples, "gibbs": gibbs}
        check_numbers("lower n", whole("n", n), len(self._names))
        outcome, draws = self._ask(graph, observed, ways, method, settings, int(n)), Answer()
        for v, (name, states) in enumerate(zip(self._names, self._states, strict=True)):
            labels = (
                np.arange(len(states)) if isinstance(states, range) else np.fromiter(states, "O")
            )
            draws[name] = labels[outcome.values[:, v] + observed.get(v, 0)]
        return draws.reached_by(outcome)

    def markov_blanket(self, name: Any) -> set[Any]:
        """The variables that share a table with this one, and so shield it from all others."""
        v, tables = self.number(name), [*self._conditionals.values(), *self._factors]
        return {self._names[w] for scope, _ in tables if v in scope for w in scope if w != v}

    def independent(self, a: Any, b: Any, given: Any = ()) -> bool:
        """Whether the structure makes `a` and `b` independent (d-separation). Each may be a list.

        A plain factor acts as an observed child of its variables.
        """
        x, y, z = ({self.number(name) for name in self._listed(part)} for part in (a, b, given))
        if shared := (x & y) | (x & z) | (y & z):
            raise ValueError(f"{self._names[min(shared)]!r} is named in two of the three sets")
        arrows = self._arrows.to_networkx(len(self._names))
        for f, (scope, _) in enumerate(self._factors, len(self._names)):
            arrows.add_edges_from((v, f) for v in scope)
        factors = set(arrows) - set(range(len(self._names)))
        return bool(nx.is_d_separator(arrows, x, y, z | factors))

    def to_networkx(self) -> Any:
        """A DiGraph from parents to children, or if there are plain factors the moral Graph."""
        arrows = self._arrows.to_networkx(len(self._names))
        graph = nx.moral_graph(arrows) if self._factors else arrows
        for scope, _ in self._factors:
            graph.add_edges_from(itertools.combinations(scope, 2))
        return nx.relabel_nodes(graph, dict(enumerate(self._names)))

    def __repr__(self) -> str:
        tables = len(self._conditionals) + len(self._factors)
        return f"<FactorGraph of {len(self._names):,} variables and {tables:,} tables>"

    def _listed(self, names: Any) -> list[Any]:
        """Several names as a list, and one name as a list of one."""
        single = isinstance(names, str) or not isinstance(names, Iterable)
        single |= isinstance(names, tuple) and names in self
        return [names] if single else list(names)

    def _checked(self, variables: Any, table: Any) -> Factor:
        names = self._listed(variables)
        shape, about = self.shape(names), f"the table over {brief(names)}"
        try:
            values = floats(table).copy()
        except (TypeError, ValueError):
            raise ValueError(f"{about} is not an array of numbers") from None
        if values.shape != shape:
            raise ValueError(f"{about} needs the shape {shape}, but has {values.shape}")
        if not 0 <= values.min() <= values.max() < np.inf:
            raise ValueError(f"{about} has a negative, infinite or missing number")
        return tuple(map(self.number, names)), values

    def _flatten(self, *extra: Factor) -> Graph:
        if not self._names:
            raise ValueError("the model has no variables")
        children = [v for v in self._arrows.order(len(self._names)) if v in self._conditionals]
        tables = [*(self._conditionals[v] for v in children), *self._factors, *extra]
        with np.errstate(divide="ignore"):
            logs = [(scope, np.log(table)) for scope, table in tables]
        return flatten([len(states) for states in self._states], logs, children)

    def _flattened(self) -> Graph:
        """The arrays, kept until the model grows."""
        size = self._n_states, self._n_entries
        if not self._flat or self._flat[0] != size:
            self._flat = size, self._flatten()
        return self._flat[1]

    def _observed(self, evidence: Evidence) -> dict[int, int]:
        observed: dict[int, int] = {}
        for name, state in pairs(evidence):
            v = self.number(name)
            if is_gap(state) and str(state) not in map(str, self._states[v]):
                continue
            s = self.state_number(v, state)
            if observed.setdefault(v, s) != s:
                raise ValueError(f"the evidence gives {name!r} two states")
        return observed

    def _ask(
        self,
        graph: Graph,
        observed: dict[int, int],
        ways: Methods,
        method: str,
        settings: dict[str, Any],
        *arguments: Any,
    ) -> Outcome:
        try:
            return solve(ways, method, observe(graph, observed), settings, *arguments)
        except (Impossible, NotFound) as error:
            what = f"the evidence {self.describe(observed.items())}" if observed else "the model"
            why = "is impossible: every state has probability zero"
            if isinstance(error, NotFound):
                why = "may be impossible: a search found no state of positive probability"
            raise ValueError(f"{what} {why}") from None


def brief(items: Sequence[Any], most: int = 12) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(str(item)[:80] for item in items[:most]) + more


def _hint(wrong: Any, names: Iterable[str]) -> str:
    known = list(names)
    if len(known) > 12:
        folded = {text[:80].casefold(): text for text in known[:5000]}
        if close := get_close_matches(str(wrong)[:80].casefold(), folded, 1):
            return f": did you mean {folded[close[0]]!r}?"
    return f": choose from {brief(known)}" if known else ""
