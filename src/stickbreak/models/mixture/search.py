"""The search for a mixture's components among rows held in memory.

Split, merge and delete moves are kept if they raise the penalized ELBO (Hughes and Sudderth, 2013).
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from zlib import crc32

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.engine.ascent import Point, batches, search
from stickbreak.engine.statistics import partition_stats
from stickbreak.models.mixture import heuristics, moves
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.moves import Membership, Move
from stickbreak.numerics.kmeans import cut
from stickbreak.persistence.checkpoints import offers, so_far


def start(
    priors: Posterior, rows: Rows, count: int, rng: np.random.Generator, view: int = -1
) -> Posterior:
    """Up to `count` components from k-means, under the priors of another posterior."""
    values, weights = rows.read(slice(None))
    labels = cut(
        priors.family.proposal_embeddings(values)[view], weights, min(count, len(rows)), rng
    )
    stats = partition_stats(priors.family, rows, labels)
    return replace(priors, stats=stats, entropy=0.0).learned()


@dataclass(eq=False)
class Search:
    """Makes moves until none helps, and perturbs the result to get out of a local optimum.

    Moves are judged under a prior learned from the present components, which favours them. A
    perturbation makes far too many components and lets them and the prior change together.
    """

    rows: Rows
    rng: np.random.Generator

    def explore(self, blank: Posterior, count: int, crowds: bool = True) -> Posterior:
        """A rough optimum: the best of a search from `count` components and from other counts."""
        best = self.roughly(start(blank, self.rows, count, self.rng))
        # Many close groups look like one smooth cloud until there are components enough for all.
        many = heuristics.many_components(len(self.rows), blank.family)
        crisp = best.mean_entropy < heuristics.CRISP and len(best) > 1
        enough = crisp and count >= heuristics.FIRST_CLUSTERS
        others = [many] if many > max(count, 1.5 * len(best)) and crowds and not enough else []
        # Where components overlap heavily, a prior learned from a few broad ones may do better.
        # So it may where components can be pure in a category, which a learned prior rewards.
        doubtful = best.mean_entropy > heuristics.BLURRED or blank.family.rewards_purity
        others += [1] if doubtful and min(count, len(best)) > 1 else []
        for other in others:
            rival = self._search(start(blank, self.rows, other, self.rng), False, best)
            best = max(best, rival, key=lambda posterior: posterior.objective)
        return best

    def roughly(self, posterior: Posterior) -> Posterior:
        """Search while moves change much."""
        return self._search(posterior, False)

    def outlasts(self, posterior: Posterior) -> bool:
        """Whether next to none of its components would merge or go, on these rows."""
        least, now = heuristics.OUTLAST * len(posterior), posterior.settled(self.rows, 3)
        membership = Membership.of(now, self.rows)
        found = moves.merges(now, membership)
        if all(move.gain < -heuristics.NEAR_MISS for move in found):
            return len(now) >= least
        if len(moves.apply(now, [move for move in found if move.gain > 0])) < 0.8 * least:
            return False
        return len(self.roughly(now)) >= least

    def thoroughly(self, posterior: Posterior, perturbs: bool = True) -> Posterior:
        """Search to the end, then perturb until a few tries in a row lead nowhere better."""
        best, failures = self._search(posterior, True), 0
        most, patience, thorough = heuristics.perturbations(len(self.rows), best.family, len(best))
        for turn in range(int(most) if perturbs else 0):
            rival = self._search(self._perturbed(best, turn), thorough, best)
            better = rival.objective > best.objective + heuristics.optimum_noise(len(best))
            failures = (0 if better else failures + 1) + _alike(rival, best)
            if rival.objective > best.objective + heuristics.MARGIN:
                so_far(best := rival)
            if failures >= patience:
                break
        return best

    def _search(
        self, first: Posterior, thorough: bool, champion: Posterior | None = None
    ) -> Posterior:
        """Make moves while any helps, or until `champion` is found again."""

        def stop(now: Posterior, path: list[Point]) -> bool:
            # Large real tables offer small gains without end.
            slight = heuristics.SLIGHT_GAIN * now.counts.sum() * now.family.n_columns
            idle = sum(
                abs(b.size - a.size) < heuristics.SLIGHT_CHANGE * a.size
                and b.objective - a.objective < slight
                for a, b in pairwise(path)
            )
            return idle > 2 + 4 * thorough or (champion is not None and _alike(now, champion))

        def trials(now: Posterior) -> Iterator[Posterior]:
            unsplit = set(now.unsplit)
            for chosen in self._proposals(now, thorough, unsplit):
                trial = replace(moves.apply(now, chosen), unsplit=tuple(sorted(unsplit)))
                yield trial.settled(self.rows, heuristics.TRIAL_STEPS, now.objective)

        def margin(trial: Posterior, now: Posterior) -> float:
            return np.inf if _alike(trial, now) else heuristics.MARGIN

        with nullcontext() if champion is None else offers():  # a rival is not the best so far
            stage = "searching: %(size)d components"
            return search(first.settled(self.rows), trials, margin, stage, self.rng, stop)

    def _proposals(
        self, posterior: Posterior, thorough: bool, unsplit: set[int]
    ) -> Iterator[list[Move]]:
        """Sets of moves to try, from the cheap and promising to the dear and doubtful."""
        membership = Membership.of(posterior, self.rows)
        found = moves.merges(posterior, membership)
        gainful = partial(batches, fewer=lambda count: count // 3 if count > 5 else 0)
        # Merges cost next to nothing, so the other moves wait while those go well.
        if sum(move.gain > 0 for move in found) > heuristics.MERGES_FIRST * len(posterior):
            yield from gainful(found)
        ease = np.full(len(posterior), -np.inf)
        for move in found:
            ease[list(move.old)] = np.maximum(ease[list(move.old)], move.gain)
        weakest = np.argsort(-ease, kind="stable")[: 4 + len(posterior) // 4]
        found += moves.deletes(posterior, membership, weakest)
        found += self._splits(posterior, membership, unsplit)
        yield from gainful(found)
        best = sorted(found, key=lambda move: -move.gain)[: 4 if thorough else 1]
        yield from ([move] for move in best if move.gain > -heuristics.NEAR_MISS)

    def _splits(
        self, posterior: Posterior, membership: Membership, unsplit: set[int]
    ) -> list[Move]:
        """Except where the very same rows were cut in vain before. Updates `unsplit`."""
        power = crc32(np.float64(self.rows.power).tobytes())
        keys = [crc32(membership.members((k,))[0].tobytes(), power) for k in range(len(posterior))]
        unsplit.intersection_update(keys)
        tried = {k for k, key in enumerate(keys) if key in unsplit}
        found = moves.splits(posterior, membership, self.rng, tried)
        unsplit.update(keys[move.old[0]] for move in found if move.gain < -heuristics.IN_VAIN)
        return found

    def _perturbed(self, posterior: Posterior, turn: int) -> Posterior:
        """Every component cut up or, on odd turns, a fresh partition."""
        loose = replace(posterior, family=posterior.family.loosened())
        if turn % 2:
            count = int(self.rng.integers(2 * len(posterior), 3 * len(posterior) + 4))
            return start(loose, self.rows, count, self.rng, view=-(turn // 2 % 2))
        membership = Membership.of(posterior, self.rows)
        extra = max(len(posterior), 6) * posterior.counts / posterior.counts.sum()
        cuts = []
        for k, count in enumerate((1 + np.ceil(extra)).astype(int).tolist()):
            rows = membership.filled.subset(*membership.members((k,)))
            if len(rows) > 2 * count:
                values, weights = rows.read(slice(None))
                view = posterior.family.proposal_embeddings(values)[self.rng.integers(-1, 1)]
                labels = cut(view, weights, count, self.rng)
                cuts.append(Move((k,), partition_stats(posterior.family, rows, labels), 0.0))
        return moves.apply(loose, cuts).learned()


def _alike(a: Posterior, b: Posterior) -> bool:
    """Whether two states are the same optimum, judged by their counts and objectives."""
    if len(a) != len(b):
        return False
    moved = np.abs(np.sort(a.counts) - np.sort(b.counts)).sum()
    return bool(
        moved < heuristics.SAME_COUNTS * a.counts.sum()
        and abs(a.objective - b.objective) < heuristics.optimum_noise(len(a))
    )
