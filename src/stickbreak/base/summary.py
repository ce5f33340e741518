"""What a fitted model prints, as text and as HTML."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice
from typing import Any

import numpy as np

from stickbreak.data.phrases import by_fact, counted, number, printable, short

_ROWS, _COLUMNS, _WORDS, _LETTERS = 10, 5, 7, 18
_MOST_RANKED = 1000  # columns, by their relevance
_SETTINGS = (
    *("power", "concentration", "discount", "document_concentration", "mass"),
    *("penalty", "local_penalty", "objective", "solver", "log_evidence", "log_odds"),
)


@dataclass(frozen=True)
class Table:
    """`rows` may be lazy: there are `length` of them, and only the first few are shown."""

    about: str
    header: Sequence[Any]
    rows: Iterable[Sequence[Any]]
    length: int


@dataclass(frozen=True)
class Summary:
    above: list[str]
    header: list[str]
    rows: list[list[str]]
    is_text: list[bool]
    below: list[str]

    def text(self) -> str:
        table = [self.header, *self.rows] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        pads = [str.ljust if is_text else str.rjust for is_text in self.is_text]
        lines = [
            "".join(f"  {pad(c, w)}" for c, w, pad in zip(row, widths, pads, strict=True)).rstrip()
            for row in table
        ]
        return "\n".join([*self.above, *lines, *self.below])

    def html(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            each = (
                f'<{tag} style="text-align: {"left" if is_text else "right"}">{escape(c)}</{tag}>'
                for c, is_text in zip(cells, self.is_text, strict=True)
            )
            return f"<tr>{''.join(each)}</tr>"

        rows = "".join(line("td", row) for row in self.rows)
        table = rows and f"<table>{line('th', self.header)}{rows}</table>"
        above, below = ("<br>".join(map(escape, lines)) for lines in (self.above, self.below))
        # The classes stop Jupyter from setting text between dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{above}</p>{table}<p>{below}</p></div>'
        )


def summarise(model: Any, title: str, ranked: bool = True) -> Summary | None:
    """Nothing, if the model is not fitted. Unless `ranked`, no time goes into choosing columns."""
    describe = next((each for mark, each in _KINDS.items() if hasattr(model, mark)), None)
    if describe is None:
        return None
    table = _clusters(model, ranked) if describe is _clusters else describe(model)
    rows = list(islice(table.rows, _ROWS))
    rest = [f"  and {table.length - len(rows):,} more"] if table.length > len(rows) else []
    return Summary(
        [printable(title), printable(table.about)],
        [short(name, _LETTERS) for name in table.header],
        [[number(c) if isinstance(c, float) else short(c, 80) for c in row] for row in rows],
        [isinstance(c, str) and not c.endswith("%") for c in (rows[0] if rows else ())],
        rest + list(map(printable, _notes(model))),
    )


def _notes(model: Any) -> list[str]:
    notes = by_fact("Set aside ({})", getattr(model, "set_aside_", {}), 5)[:4]
    for noun in "clusters", "states":
        if chances := getattr(model, f"n_{noun}_posterior_", None):
            likeliest = sorted(chances, key=lambda count: -chances[count])[:4]
            listed = [f"{count} ({chances[count]:.0%})" for count in likeliest]
            notes.append(f"Likeliest numbers of {noun} in a draw: {', '.join(listed)}.")
    facts = [
        f"{name.replace('_', ' ')} {value if isinstance(value, str) else number(value)}"
        for name in _SETTINGS
        if (value := getattr(model, f"{name}_", None)) is not None and value == value
    ]
    if reason := getattr(model, "stop_reason_", None):
        facts.insert(0, reason if reason == "converged" else f"stop reason {reason!r}")
    return [*notes, f"Fit: {', '.join(facts)}."]


def _telling(model: Any, means: Any, by_relevance: bool) -> Any:
    """For each column, a figure that rises with how much the groups differ in it."""
    if by_relevance and (found := getattr(model, "relevance_", None)):
        return [found.get(name, 0.0) for name in model._names]
    weights, means = model.weights_, np.nan_to_num(means)
    centre = 0.0 if hasattr(model, "components_") else weights @ means  # features add to nothing
    between = weights @ (means - centre) ** 2
    if hasattr(model, "spreads_"):
        return between / (between + weights @ np.nan_to_num(model.spreads_) ** 2 + 1e-300)
    if not hasattr(model, "columns_"):  # the model takes all columns to be in one unit
        return between
    return between / (weights @ means**2 + 1e-300)


def _means(model: Any, noun: str, means: Any, more: dict[str, Any], ranked: bool = False) -> Table:
    """Each group's weight, and its means or commonest categories in the most telling columns."""
    names, categories = model._names, getattr(model, "category_shares_", {})
    known = np.isfinite(means).any(axis=0)
    places = [j for j, name in enumerate(names) if known[j] or name in categories]
    places = [j for j in places if names[j] not in getattr(model, "set_aside_", ())]
    shown, which = places[:_COLUMNS], "first"
    if len(places) > _COLUMNS and np.count_nonzero(model.weights_) > 1:
        scores = _telling(model, means, ranked and len(places) <= _MOST_RANKED)
        shown, which = sorted(places, key=lambda j: -scores[j])[:_COLUMNS], "most telling"

    def typical(k: int, j: int) -> Any:
        if own := categories.get(names[j]):
            return short(max(own, key=lambda category: own[category][k]), _LETTERS)
        return float(means[k, j])

    rows = (
        [k, f"{weight:.1%}", *(own[k] for own in more.values()), *(typical(k, j) for j in shown)]
        for k, weight in enumerate(model.weights_)
        if weight  # a stream can leave a number vacant
    )
    count = int(np.count_nonzero(model.weights_))
    about = f"{counted(count, noun)} in {counted(len(names), 'column')}"
    if hasattr(model, "groups_"):
        about += f", shared by {counted(len(model.groups_), 'group')}"
    if hasattr(model, "n_group_clusters_"):
        about += f" of {counted(model.n_group_clusters_, 'kind')}"
    about += f". The {which} {len(shown)} columns:" if len(shown) < len(places) else "."
    titles = [names[j] if isinstance(names[j], str) else f"column {j}" for j in shown]
    return Table(about, [noun, "share", *more, *titles], rows, count)


def _clusters(model: Any, ranked: bool = True) -> Table:
    means = model.cluster_centers_ if hasattr(model, "cluster_centers_") else model.means_
    more = {}
    if classes := [short(name, _LETTERS) for name in getattr(model, "classes_", ())]:
        more["class"] = classes + [""] * len(means)
    return _means(model, "cluster", means, more, ranked)


def _communities(model: Any) -> Table:
    def row(k: int) -> list[Any]:
        own = model.nodes_[model.labels_ == k]
        return [k, f"{model.weights_[k]:.1%}", len(own), ", ".join(map(str, own[:_WORDS]))]

    count, nodes = model.n_clusters_, counted(len(model.nodes_), "node")
    about = f"{count:,} {'community' if count == 1 else 'communities'} of {nodes}."
    return Table(
        about, ["community", "share", "nodes", "first nodes"], map(row, range(count)), count
    )


def _states(model: Any) -> Table:
    return _means(model, "state", model.means_, {"duration": model.durations_})


def _features(model: Any) -> Table:
    return _means(model, "feature", model.components_, {})


def _topics(model: Any) -> Table:
    tree = {"parent": model.parents_} if hasattr(model, "parents_") else {}
    rows = (
        [k, f"{model.weights_[k]:.1%}", *(own[k] for own in tree.values()), " ".join(map(str, top))]
        for k, top in enumerate(model.top_words(_WORDS))
    )
    about = f"{counted(model.n_topics_, 'topic')} over {counted(model.n_features_in_, 'word')}."
    return Table(about, ["topic", "share", *tree, "words"], rows, model.n_topics_)


def _classes(model: Any) -> Table:
    rows = (
        [str(name), f"{weight:.1%}", float(own.sum())]
        for name, weight, own in zip(model.classes_, model.weights_, model.components_, strict=True)
    )
    about = (
        f"{counted(len(model.classes_), 'group')} and {counted(model.n_features_in_, 'feature')}."
    )
    return Table(about, ["group", "share", "features in a row"], rows, len(model.classes_))


def _predicts(model: Any) -> str:
    target = short(model.origin_["target"] or "y")
    classes = f" ({len(model.classes_)} classes)" if hasattr(model, "classes_") else ""
    return f"Predicts {target}{classes} from {counted(len(model.features_), 'feature')}"


def _coefficients(model: Any) -> Table:
    table = model.coef_table(0.9)
    about = f"{_predicts(model)}. Coefficients, with 90% intervals:"
    return Table(about, table.columns, table.iter_rows(), table.height)


def _kernels(model: Any) -> Table:
    kernels = getattr(model, "kernels_", None) or [model.kernel_]
    which = "Kernel of the first class" if len(kernels) > 1 else "Kernel"
    return Table(f"{_predicts(model)}. {which}: {short(repr(kernels[0]), 300)}", [], [], 0)


def _group_means(model: Any) -> Table:
    groups = model.groups_
    values = model.means_, model.sds_, *model.intervals(0.9)
    first = [each.reshape(len(groups), -1)[:, 0] for each in values]
    which = " in the first column" * (model.n_features_in_ > 1)
    about = f"Means of {counted(len(groups), 'group')}{which}, with 90% intervals:"
    rows = zip(map(str, groups), *first, strict=True)
    return Table(about, ["group", "mean", "sd", "lower", "upper"], rows, len(groups))


def _species(model: Any) -> Table:
    more, chance = [model.n_items_ * times for times in (1, 3, 10)], model.chance_of_new()
    more = [m for m in more if m <= 10**12]
    about = (
        f"{counted(model.n_kinds_, 'kind')} in {counted(model.n_items_, 'item')}. The next is new "
        f"with chance {chance.mean:.3g} ({chance.lower:.3g} to {chance.upper:.3g}). "
        "Intervals are 90%."
    )
    if model.rare_:
        about += f" The fit is to the kinds seen up to {model.rare_} times."
    rows = zip(more, *model.expected_new(more), strict=True)
    return Table(about, ["more items", "new kinds", "lower", "upper"], rows, len(more))


# The first of these attributes that a model has tells its kind.
_KINDS: dict[str, Callable[[Any], Table]] = {
    "nodes_": _communities,
    "n_clusters_": _clusters,
    "n_states_": _states,
    "n_topics_": _topics,
    "new_rates_": _classes,
    "components_": _features,
    "coef_": _coefficients,
    "kernel_": _kernels,
    "kernels_": _kernels,
    "sds_": _group_means,
    "n_kinds_": _species,
}
