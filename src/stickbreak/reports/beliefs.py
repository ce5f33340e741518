"""What `stickbreak infer` found, for the terminal, the summary and the report."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stickbreak.data.network import brief
from stickbreak.data.phrases import counted, short
from stickbreak.estimators.answers import ADVICE, Answer
from stickbreak.estimators.factor_graph import FactorGraph
from stickbreak.reports.graph_figure import MOST_LINES, Drawing, neighbourhood
from stickbreak.reports.page import image, render

_MOST_ROWS = 1000
_METHODS = {
    "exact": ("Exact, by junction tree", "is"),
    "loopy": ("Approximate, by loopy belief propagation", "is, by the Bethe estimate,"),
    "mean_field": ("Approximate, by mean field", "is at least"),
    "gibbs": ("Approximate, by Gibbs sampling", ""),
}


@dataclass(frozen=True)
class Findings:
    source: str
    model: FactorGraph
    evidence: dict[str, str]
    marginals: Answer

    @cached_property
    def chances(self) -> dict[str, dict[str, float]]:
        return {
            name: dict(zip(map(str, states), self.marginals[name].tolist(), strict=True))
            for name, states in self.model.variables.items()
        }

    @cached_property
    def graph(self) -> Any:
        return self.model.to_networkx()

    def headline(self) -> str:
        given = brief([f"{short(name)}={short(state)}" for name, state in self.evidence.items()], 4)
        count = counted(len(self.chances), "variable")
        return f"{count} in {self.source}, {f'given {given}' if given else 'with no evidence'}"

    def account(self) -> str:
        """Which method ran, whether it converged, and the total weight that it found."""
        answer = self.marginals
        text, verb = _METHODS[answer.method]
        if not answer.converged:
            return f"{text}. It did not converge, and {ADVICE[answer.stop_reason]}."
        if answer.method != "exact":
            text += f", which converged in {counted(answer.n_iter, 'sweep')}"
        if (total := answer.log_partition) is None:
            return f"{text}."
        if not self.graph.is_directed():
            return f"{text}. The log partition function {verb} {total:.6g} nats."
        if not self.evidence:
            return f"{text}."
        chance = f"{math.exp(total):.4g}" if abs(total) < 700 else f"exp({total:.6g})"
        return f"{text}. The probability of the evidence {verb} {chance}."

    def summary(self) -> dict[str, Any]:
        account = "method", "converged", "stop_reason", "n_iter", "log_partition"
        return {
            "source": self.source,
            "n_variables": len(self.chances),
            "evidence": self.evidence,
            **{name: getattr(self.marginals, name) for name in account},
            "marginals": self.chances,
        }


def infer_page(found: Findings) -> str:
    drawing = Drawing(graph := neighbourhood(found.graph, found.evidence), found.evidence)
    return render(
        "infer.html",
        found=found,
        rows=list(found.chances.items())[:_MOST_ROWS],
        drawn=len(graph),
        lines_left_out=max(graph.number_of_edges() - MOST_LINES, 0),
        picture=image(drawing.draw, drawing.height),
    )
