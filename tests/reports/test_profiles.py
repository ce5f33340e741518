"""Every statement about a group is true of the table, and the largest differences are stated."""

from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.colors import to_rgb

from stickbreak.data.phrases import number, percent
from stickbreak.reports import profile_tables
from stickbreak.reports.contrasts import Column, Grouping, values_of
from stickbreak.reports.page import PALETTE
from stickbreak.reports.profiles import Comparison


def compared(frame, labels, sizes=None):
    columns = list(map(Column.described, frame := pl.DataFrame(frame)))
    sizes = np.bincount(labels) if sizes is None else sizes
    return Comparison(columns, values_of(frame, columns), Grouping(labels, sizes))


def random_table(seed):
    """Skewed, tied, coded and constant columns, whose values and gaps depend on the group."""
    rng = np.random.default_rng(seed)
    count, n = rng.integers(2, 7), rng.integers(60, 500)
    labels = np.r_[np.arange(count), rng.choice(count, n, p=rng.dirichlet(np.ones(count)))]

    def effect():
        return rng.normal(0, rng.choice([0.1, 2]), count)[labels] + rng.normal(size=len(labels))

    table = {
        "plain": effect(),
        "money": np.exp(2 * effect()),
        "visits": effect().round().clip(0, 4),
        "flag": 1.0 * (effect() > 0),
        "kind": np.array([*"abcdef"], object)[effect().round().astype(int) % 6],
        "same": np.ones(len(labels)),
    }
    return pd.DataFrame({k: pd.Series(v).mask(effect() > 1.5) for k, v in table.items()}), labels


@pytest.mark.parametrize("seed", range(40))
def test_every_trait_is_true_of_the_table(seed):
    frame, labels = random_table(seed)
    for profile in compared(frame, labels).profiles:
        parts = frame[labels == profile.number], frame[labels != profile.number]
        assert profile.size == len(parts[0])
        effects = [abs(trait.effect) for trait in profile.traits]
        assert effects == sorted(effects, reverse=True)
        for trait in profile.traits:
            cells, text = [part[trait.column] for part in parts], f"{trait.label}: {trait.detail}"
            if trait.measure in ("mean", "median"):
                here, there = (getattr(own, trait.measure)() for own in cells)
                word = "high" if here > there else "low"
                if trait.label.startswith("middling"):
                    word, (low, high) = "middling", cells[1].quantile([0.25, 0.75])
                    assert low < here < high
                assert trait.label == f"{word} {trait.column}"
                assert f"{trait.measure} {number(trait.inside)}" in text
                assert ("missing" in text) == (cells[0].isna().mean() >= 0.05)
            else:
                facts = (
                    c.isna() if trait.measure == "missing" else c == trait.category for c in cells
                )
                here, there = (own.mean() for own in facts)
                shown = [1 - here, 1 - there] if "given" in text else [here, there]
                assert abs(here - there) > 0.04
                assert percent(shown[0]) in text
                assert f"others {percent(shown[1])}" in text
                assert shown[0] > 0.5 or percent(shown[0]) in trait.label
            assert (trait.inside, trait.outside) == pytest.approx((here, there))


@pytest.mark.parametrize("seed", range(10))
def test_the_frames_hold_the_figures_of_the_table(seed):
    frame, labels = random_table(seed)
    found = compared(frame, labels)
    for row in profile_tables.frames(found, found.profiles, None)["profiles"].to_dicts():
        cells = frame.loc[labels == row["cluster"], row["column"]]
        if row["measure"] == "share":
            true = (cells == {"no": 0, "yes": 1}.get(row["category"], row["category"])).mean()
        else:
            true = (
                cells.isna().mean()
                if row["measure"] == "missing"
                else cells.dropna().agg(row["measure"])
            )
        assert row["value"] == (None if np.isnan(true) else pytest.approx(true))


def test_large_differences_lead_and_slight_ones_go_unmentioned():
    rng, labels = np.random.default_rng(0), np.arange(2).repeat([1000, 300])
    frame = {
        "dependents": rng.poisson(0.98 + 0.06 * labels),
        "reports": rng.poisson(np.where(labels, 3.0, 1.0))
        * (rng.random(1300) < 0.13 + 0.4 * labels),
        "income": np.r_[1e12, rng.normal(2.0 * labels)[1:]],
        "feature": [*[None] * 1000, *["court"] * 3, *[None] * 297],
    }
    first, second = compared(frame, labels).profiles
    assert (first.name, second.name) == ("low income, low reports", "high income, high reports")
    assert len(second.traits) == 2


def test_a_narrow_band_between_the_others_is_named():
    labels = np.arange(3).repeat(100)
    found = compared({"carat": np.random.default_rng(0).normal(9.0 * labels)}, labels)
    assert [p.name for p in found.profiles] == ["low carat", "middling carat", "high carat"]


def test_nothing_is_said_of_noise():
    rng = np.random.default_rng(0)
    found = compared(rng.lognormal(size=(900, 30)), rng.integers(3, size=900))
    assert [profile.traits for profile in found.profiles] == [[], [], []]
    assert found.restated is None


def test_names_differ_and_do_not_say_one_thing_twice():
    rng, labels = np.random.default_rng(0), np.arange(5).repeat([600, 50, 50, 50, 50])
    wage = rng.normal(10.0 * labels + 50)
    names = [p.name for p in compared({"wage": wage, "logwage": np.log(wage)}, labels).profiles]
    assert len(set(names)) == 5
    assert not any("log" in name for name in names)


def test_a_sample_that_favours_a_rare_group_is_weighted():
    labels = np.arange(3).repeat(100)
    found = compared({"x": np.arange(300.0)}, labels, np.array([10_000, 100, 100]))
    assert found.profiles[2].traits[0].outside == 50


@pytest.mark.parametrize(
    ("columns", "restated"),
    [("student noise", "student"), ("range noise", "range"), ("range near", None), ("range", None)],
)
def test_a_column_is_restated_if_it_alone_gives_the_groups(columns, restated):
    rng, labels = np.random.default_rng(0), np.arange(2).repeat([360, 40])
    frame = pl.DataFrame(
        {
            "student": np.where(labels ^ (np.arange(400) < 3), "yes", "no"),
            "range": rng.normal(20 * labels),
            "near": rng.normal(2 * labels),
            "noise": rng.normal(size=400),
        }
    )
    assert (compared(frame[columns.split()], labels).restated or [None])[0] == restated


def test_shares_are_never_rounded_to_none_or_all():
    assert list(map(percent, [0, 0.004, 0.5, 0.996, 1])) == [
        "0%",
        "under 1%",
        "50%",
        "over 99%",
        "100%",
    ]


# In linear RGB, at full severity (Machado, Oliveira and Fernandes, 2009).
VISION = {
    "normal": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("vision", VISION)
def test_the_colours_differ_for_colour_blind_readers(vision):
    seen = (np.array(list(map(to_rgb, PALETTE))) ** 2.2 @ np.transpose(VISION[vision])).clip(0, 1)
    to_xyz = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]
    x, y, z = np.cbrt(to_xyz @ seen.T + 0.003)
    lab = np.column_stack((116 * y, 500 * (x - y), 200 * (y - z)))
    assert min((np.linalg.norm(lab[a] - lab[b]), a, b) for a, b in combinations(range(12), 2)) > (
        10,
    )
