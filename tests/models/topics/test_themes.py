"""The tree of topics: its default level, its background, other levels, and short texts."""

import itertools
from collections import Counter

import numpy as np
import pytest
from franchise_helpers import planted, themed
from helpers import agreement
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.special import gammaln
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import stickbreak as sb
from stickbreak.models.topics import grouping
from stickbreak.models.topics.agreement import held
from stickbreak.models.topics.corpus import Fixed
from stickbreak.models.topics.passages import echoes, in_passages
from stickbreak.models.topics.single import SingleChain
from stickbreak.models.topics.themes import ward_links
from stickbreak.models.topics.ties import Ties

X, THEMES = themed(4, 5, 400, 80, 600, chatter=0.3)
QUICK = {"n_warmup": 40, "n_draws": 20, "random_state": 0}
ZIPF = 1 / np.arange(1, 601) / (1 / np.arange(1, 601)).sum()


@pytest.fixture(scope="module")
def model():
    return sb.HDPTopicModel(**QUICK).fit(X)


def labels(model, counts=X):
    return model.transform(counts).argmax(axis=1)


def test_the_answer_is_the_themes_and_the_last_level_their_topics(model):
    assert (model.n_topics_, model.count_limited_, model.mixed_) == (4, False, True)
    assert agreement(THEMES, labels(model)) > 0.98
    assert 4 in model.levels_
    assert model.levels_ == sorted(set(model.levels_))[:8]
    assert model.levels_[-1] >= 18
    assert (np.diff(model.weights_) <= 0).all()


def test_words_that_all_documents_use_are_background(model):
    assert np.min(model.top_words(10)) >= 20
    assert model.components_[:, :20].sum(axis=1).max() < 0.03
    assert model.background_share_ * model.background_[:20].sum() == pytest.approx(0.3, abs=0.06)


def test_a_background_beside_independent_topics_is_not_one_of_them():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(300, 0.05), 7)
    shares = np.column_stack((0.6 * rng.dirichlet(np.full(6, 0.1), 400), np.full(400, 0.4)))
    model = sb.HDPTopicModel(**QUICK).fit(rng.multinomial(80, shares @ topics))
    assert model.n_topics_ == 6
    assert (np.sqrt(topics[:6]) @ np.sqrt(model.components_).T).max(axis=1).min() > 0.9
    assert np.sqrt(topics[6]) @ np.sqrt(model.background_) > 0.9


def test_any_count_can_be_cut_and_words_are_predicted_by_the_finest(model, tmp_path):
    finest, before = model.cut(model.levels_[-1]), model.transform(X)
    assert finest.background_share_ == 0
    assert finest.perplexity(X) == model.perplexity(X) == model.cut(2).perplexity(X)
    assert_array_equal(*(m.similar_documents(X[:3], X)[0] for m in (model, finest)))
    for count in 1, 2, 9, model.levels_[-1] - 1, model.levels_[-1] + 5:
        model.cut(count).save(tmp_path / "cut.npz")
        cut = sb.load(tmp_path / "cut.npz")
        assert cut.components_.shape == (count, X.shape[1])
        assert_allclose([*cut.components_.sum(axis=1), cut.weights_.sum()], 1)
        assert (np.diff(cut.weights_) <= 0).all()
        assert_array_equal(cut.transform(X), model.cut(count).transform(X))
        assert_allclose(cut.cut(4).transform(X), before, atol=1e-4)
    assert_array_equal(model.transform(X), before)


def test_a_split_opens_one_topic_and_leaves_the_others(model):
    split, old = model.split(1), labels(model)
    assert split.n_topics_ > 4
    assert agreement(old[old != 1], labels(split)[old != 1]) > 0.97
    assert len(set(labels(split)[old == 1])) > 1
    with pytest.raises(ValueError, match="no group 4: the model has 4"):
        model.split(4)


def test_copies_of_documents_make_no_more_themes():
    assert sb.HDPTopicModel(**QUICK).fit(X[:120].repeat(4, axis=0)).n_topics_ == 4


def test_themes_are_stable_in_refits(model):
    found = model.stability(np.vstack((X, 0 * X[:1])), n_refits=2)
    assert found.counts == {4: 1.0}
    assert found.clusters.min() > 0.95
    assert len(found.rows) == len(X) + 1


def test_a_stream_finds_the_themes_and_keeps_their_numbers():
    model, early = sb.HDPTopicModel(**QUICK), THEMES < 3
    first = labels(model.partial_fit(X[early][:200]), X[early])
    assert model.n_topics_ == 3
    model.partial_fit(X[early][200:]).partial_fit(X[~early])
    assert model.n_topics_ == 4 < model.levels_[-1]
    assert (labels(model, X[early]) == first).mean() > 0.97
    assert (labels(model, X[~early]) == 3).mean() > 0.97


@pytest.mark.parametrize("kind", ["long", "short", "bursty", "copied", "single"])
def test_noise_is_one_topic(kind):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(100 * ZIPF, 300) if kind == "bursty" else ZIPF
    lengths = {"short": (3, 12), "single": (1, 2)}.get(kind, (3, 120))
    counts = rng.multinomial(rng.integers(*lengths, 300), chances)
    counts = counts[:100].repeat(5, axis=0) if kind == "copied" else counts
    assert sb.HDPTopicModel(**QUICK).fit(counts).n_topics_ == 1


@pytest.mark.parametrize(("n", "most"), [(3, 3), (12, 6)])
def test_a_few_documents_have_fewer_topics(n, most):
    rng = np.random.default_rng(0)
    own = 0.5 * rng.dirichlet(30 * ZIPF, n) + 0.5 * rng.dirichlet(30 * ZIPF, 3)[np.arange(n) % 3]
    assert sb.HDPTopicModel(**QUICK).fit(rng.multinomial(150, own)).n_topics_ <= most


def test_a_count_that_is_only_the_offer_is_never_the_answer(monkeypatch):
    monkeypatch.setattr(grouping, "are_related", lambda *_: False)  # as it is for few documents
    model = sb.HDPTopicModel(mixed=False, **QUICK).fit(themed(3, 12, 120, 30, 600)[0])
    assert model.cut(model.levels_[-1]).count_limited_
    assert (model.n_topics_, model.count_limited_) == (3, False)


def test_short_texts_get_one_topic_each_unless_they_mix():
    rng, truth = np.random.default_rng(0), np.arange(900) % 30
    topics = rng.dirichlet(np.full(600, 0.02), 30)
    counts = rng.multinomial(6, topics[truth])
    model = sb.HDPTopicModel(**QUICK).fit(counts)
    assert not model.mixed_
    assert 29 <= model.n_topics_ <= 32
    assert agreement(truth, labels(model, counts)) > 0.95
    assert model.partial_fit(counts[:100]).mixed_
    mixed = rng.multinomial(25, rng.dirichlet(np.full(10, 0.3), 300) @ topics[:10])
    assert sb.HDPTopicModel(**QUICK).fit(mixed).mixed_
    assert not sb.HDPTopicModel(mixed=False, **QUICK).fit(mixed).mixed_


@pytest.mark.parametrize(
    "settings", [{"mixed": "yes"}, {"mixed": False, "document_concentration": 1.0}]
)
def test_mixed_is_checked(settings):
    with pytest.raises(ValueError, match="mixed"):
        sb.HDPTopicModel(**settings).fit(planted()[0])


def test_the_sampler_of_single_topics_matches_enumeration():
    counts, eta, gamma = np.array([[2, 1, 0], [0, 9, 1], [1, 0, 1], [0, 1, 0]], float), 0.7, 1.5

    def canonical(labels):
        return tuple(np.unique(labels, return_index=True)[1][np.unique(labels, False, True)[1]])

    def log_joint(labels):
        groups = [counts[np.array(labels) == k] for k in set(labels)]
        words = sum((gammaln(g.sum(axis=0) + eta) - gammaln(eta)).sum() for g in groups)
        rest = (gammaln(len(g)) - gammaln(g.sum() + 3 * eta) + gammaln(3 * eta) for g in groups)
        return words + sum(rest) + len(groups) * np.log(gamma)

    partitions = list({canonical(own) for own in itertools.product(range(4), repeat=4)})
    exact = np.exp([log_joint(own) for own in partitions])
    fixed, seen = Fixed(gamma, None, eta), Counter()
    chain = SingleChain.at_random(sparse.csr_array(counts), 6, fixed, np.random.default_rng(0))
    for _ in range(20_000):
        chain.sweep()
        seen[canonical(chain.labels)] += 1 / 20_000
    assert_allclose([seen[own] for own in partitions], exact / exact.sum(), atol=0.01)


def test_ties_are_the_walks_between_different_documents(monkeypatch):
    monkeypatch.setattr("stickbreak.models.topics.ties.echoes", lambda _: 1.0)
    rng = np.random.default_rng(0)
    present, shares = rng.random((9, 12)) < 0.5, rng.dirichlet(np.ones(3), 9)
    steps = present * np.log(10 / present.sum(axis=0))
    steps /= steps.sum(axis=1, keepdims=True)
    between = (steps / steps.sum(axis=0)) @ steps.T * (1 - np.eye(9))
    ties = Ties.of(sparse.csr_array(3.0 * present), sparse.csr_array(shares))
    assert_allclose(ties.walks, shares.T @ between @ shares)


def test_echoes_count_the_words_with_the_same_documents():
    present = (np.random.default_rng(0).random((200, 3)) < 0.1).repeat([1, 4, 9], axis=1)
    assert_allclose(echoes(sparse.csr_array(present)), np.repeat([1, 4, 9], [1, 4, 9]))


def test_the_tree_is_wards():
    points = np.random.default_rng(0).normal(size=(12, 3))
    links = ward_links(points @ points.T, np.ones(12), np.zeros(12, int))
    assert_allclose(np.sqrt(2 * np.exp(links.heights)), linkage(points, "ward")[:, 2])


def test_words_can_be_had_from_a_pipeline():
    texts = ["cat dog dog pet", "stock bond bond fund"] * 20 + ["cat dog pet"]
    pipeline = make_pipeline(CountVectorizer(), sb.HDPTopicModel(**QUICK)).fit(texts)
    assert pipeline[-1].top_words(1, pipeline) == [["dog"], ["bond"]]
    pipeline.fit(texts, hdptopicmodel__vocabulary=pipeline[0])
    assert pipeline[-1].top_words(1) == [["dog"], ["bond"]]


def test_a_passage_that_documents_repeat_is_background():
    signed = np.random.default_rng(0).random(len(X)) < 0.3
    counts = np.hstack((X, np.outer(signed, np.ones(40, int))))
    found = in_passages(sparse.csr_array(counts, dtype=float)).toarray()
    assert_array_equal(found[:, 20:], (counts * (np.arange(640) >= 600))[:, 20:])
    assert not in_passages(sparse.csr_array(X, dtype=float)).nnz
    model = sb.HDPTopicModel(**QUICK).fit(counts)
    assert model.n_topics_ == 4
    assert agreement(THEMES, labels(model, counts)) > 0.98
    assert model.components_[:, 600:].sum(axis=1).max() < 0.01


def test_templates_are_the_themes_where_the_rest_is_noise():
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    counts = np.hstack((np.eye(3, dtype=int)[truth].repeat(10, 1), rng.multinomial(6, ZIPF, 300)))
    assert agreement(truth, labels(sb.HDPTopicModel(**QUICK).fit(counts), counts)) == 1


@pytest.mark.parametrize("pieces", [1, 3])
def test_pieces_of_a_theme_are_dissolved_and_themes_are_not(pieces):
    rng = np.random.default_rng(0)
    given = THEMES + 4 * rng.integers(pieces, size=len(X))
    alive, found = held(sparse.csr_array(X, dtype=float), given, 4 * pieces, rng)
    assert sorted(alive % 4) == [0, 1, 2, 3]
    assert agreement(THEMES, found) > 0.98


def test_short_texts_that_mix_many_topics_keep_them():
    rng = np.random.default_rng(2)
    topics = rng.dirichlet(np.full(1000, 0.02), 60)
    counts = rng.multinomial(30, rng.dirichlet(np.full(60, 0.01), 500) @ topics)
    model = sb.HDPTopicModel(random_state=2).fit(counts)
    assert model.mixed_
    assert 58 <= model.n_topics_ <= 61


def test_a_theme_may_be_copies_of_one_text():
    texts = np.hstack((np.eye(32).repeat(4, axis=1), np.eye(4)[np.arange(32) % 4]))
    counts, given = sparse.csr_array(texts.repeat(5, axis=0)), np.arange(160) // 5
    assert len(held(counts, given, 32, np.random.default_rng(0))[0]) == 32
