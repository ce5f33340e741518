"""Topic models as users meet them."""

import numpy as np
import pytest
from franchise_helpers import planted, planted_tree
from helpers import agreement
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import stickbreak as sb
from stickbreak.models.topics import gibbs

X, TOPICS = planted()
X[7] = 0
KINDS = {"hdp_topic_model": sb.HDPTopicModel, "nested_crp_topic_model": sb.NestedCRPTopicModel}


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    return KINDS[request.param](random_state=0).fit(X)


@pytest.mark.parametrize("start", [1, 300])
def test_twenty_planted_topics_are_found_from_any_start(start):
    counts, topics = planted(20, 500, 80, 600)
    model = sb.HDPTopicModel(init_topics=start, random_state=0).fit(counts)
    assert 18 <= model.n_topics_ <= 22
    assert (np.sqrt(topics) @ np.sqrt(model.components_).T).max(axis=1).min() > 0.9
    assert (np.diff(model.weights_) <= 0).all()


def test_overlapping_topics_do_not_collapse_into_one():
    bars = np.vstack((np.kron(np.eye(5), np.ones(5)), np.tile(np.eye(5), 5))) / 5
    rng = np.random.default_rng(0)
    counts = rng.multinomial(100, rng.dirichlet(np.ones(10), 400) @ bars)
    assert 9 <= sb.HDPTopicModel(random_state=0).fit(counts).n_topics_ <= 11


@pytest.mark.parametrize(("word_prior", "document_prior"), [(0.5, 0.1), (0.3, 0.3)])
def test_blurred_topics_are_neither_fragments_nor_one(word_prior, document_prior):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(300, word_prior), 8)
    counts = rng.multinomial(100, rng.dirichlet(np.full(8, document_prior), 500) @ topics)
    model = sb.HDPTopicModel(random_state=0).fit(counts)
    assert 8 <= model.n_topics_ <= 10
    assert (np.sqrt(topics) @ np.sqrt(model.components_).T).max(axis=1).min() > 0.9
    assert not model.count_limited_


def test_more_topics_are_found_than_the_warm_up_offers():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(1000, 0.02), 60)
    counts = rng.multinomial(30, rng.dirichlet(np.full(60, 0.01), 500) @ topics)
    model = sb.HDPTopicModel(random_state=0).fit(counts)
    assert 57 <= model.n_topics_ <= 63
    assert not model.count_limited_


def test_a_count_that_follows_the_offer_is_marked():
    """Every document repeats words of its own, as real ones do, so finer topics always help."""
    rng = np.random.default_rng(0)
    counts = rng.multinomial(60, rng.dirichlet(np.full(2000, 0.01), 300))
    model = sb.HDPTopicModel(n_warmup=20, n_draws=5, random_state=0).fit(counts)
    assert (model.n_topics_, model.count_limited_) == (1, False)
    assert model.cut(model.levels_[-1]).count_limited_


def test_a_planted_tree_is_recovered_and_places_new_documents():
    counts, paths = planted_tree(400)
    model = sb.NestedCRPTopicModel(random_state=0).fit(counts[:300])
    found = np.vstack((model.paths_, model.predict_paths(counts[300:])))
    assert np.bincount(model.levels_).tolist() == [1, 3, 9]
    assert model.depth_ == 3
    assert min(agreement(paths[:, level], found[:, level]) for level in (1, 2)) > 0.98
    np.testing.assert_array_equal(model.parents_[found[:, 1:]], found[:, :-1])
    assert (np.diff(model.n_documents_) <= 0).all()


def branching(children, seed):
    """Counts and leaves, from a tree whose nodes have so many children at each level."""
    rng, widths = np.random.default_rng(seed), np.cumprod([1, *children])
    leaves = rng.integers(widths[-1], size=240)
    topics = [rng.dirichlet(np.full(300, 0.05), k)[leaves * k // widths[-1]] for k in widths]
    shares = rng.dirichlet(np.full(len(widths), 4), 240)
    return rng.multinomial(80, np.einsum("dl,ldw->dw", shares, topics)), leaves


@pytest.mark.parametrize("seed", [11, 12])
@pytest.mark.parametrize("children", [(), (4,), (2, 3), (2, 2, 2)])
def test_a_planted_depth_is_recovered(children, seed, tmp_path):
    counts, leaves = branching(children, seed)
    model = sb.NestedCRPTopicModel("auto", random_state=seed).fit(counts)
    assert model.depth_ == max(len(children) + 1, 2)
    model.save(tmp_path / "model.npz")
    loaded = sb.load(tmp_path / "model.npz")
    assert (loaded.depth, loaded.depth_) == ("auto", model.depth_)
    np.testing.assert_array_equal(loaded.transform(counts), model.transform(counts))
    assert agreement(leaves, loaded.predict_paths(counts)[:, -1]) > 0.95


def test_a_document_is_transformed_alone_and_an_empty_one_keeps_its_row(fitted):
    shares = fitted.transform(sparse.coo_array(X))
    assert shares.shape == (len(X), fitted.n_topics_)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(fitted.components_.sum(axis=1), 1)
    np.testing.assert_array_equal(fitted.transform(X[::-3]), shares[::-3])


def test_one_seed_gives_one_result_for_any_threads(fitted):
    again = clone(fitted).set_params(n_jobs=1).fit(sparse.csc_matrix(X.astype(np.float32)))
    np.testing.assert_array_equal(again.transform(X), fitted.transform(X))


def test_held_out_perplexity_beats_one_topic_and_allows_unseen_words(fitted):
    held = np.random.default_rng(1).multinomial(50, TOPICS[np.arange(40) % 4])
    single = (X.sum(axis=0) + 0.1) / (X.sum(axis=0) + 0.1).sum()
    assert fitted.perplexity(held) < 0.6 * np.exp(-(held @ np.log(single)).sum() / held.sum())
    assert np.isfinite(fitted.score(np.ones((2, X.shape[1]))))


def test_similar_documents_share_the_topic_of_the_query(fitted):
    documents = np.random.default_rng(1).multinomial(50, TOPICS[np.arange(40) % 4])
    queries = np.random.default_rng(2).multinomial(8, TOPICS)
    rows, scores = fitted.similar_documents(queries, documents, n=5)
    np.testing.assert_array_equal(rows % 4, np.arange(4)[:, None].repeat(5, axis=1))
    assert (np.diff(scores) <= 0).all()
    with pytest.raises(ValueError, match="query 0 has no word"):
        fitted.similar_documents(0 * queries, documents)


def test_a_pipeline_of_texts_with_top_words_and_coherence():
    texts = ["cat dog dog pet", "stock bond bond fund"] * 20 + ["cat dog pet", ""]
    pipeline = make_pipeline(CountVectorizer(), sb.HDPTopicModel(random_state=0))
    assert pipeline.fit_transform(texts).shape == (42, 2)
    counts = pipeline[0].transform(texts)
    model = pipeline[1].fit(counts, vocabulary=pipeline[0].vocabulary_)
    assert model.top_words(1) == [["dog"], ["bond"]]
    np.testing.assert_allclose(model.coherence(counts, n=3), 1)
    np.testing.assert_allclose(model.coherence(counts, n=4), 0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS.values())
@pytest.mark.parametrize("counts", [[[1]], [[9], [4]], [[3, 0, 1]], np.eye(5)])
def test_degenerate_corpora_give_a_model(kind, counts):
    shares = kind(n_warmup=10, n_draws=5, random_state=0).fit_transform(counts)
    np.testing.assert_allclose(shares.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("model", "counts", "message"),
    [
        (sb.HDPTopicModel(), 0 * X, "every document is empty"),
        (sb.HDPTopicModel(), -X, "Negative"),
        (sb.HDPTopicModel(), ["some text"], "CountVectorizer"),
        (sb.HDPTopicModel(), [[1e12, 1]], "document 0 has"),
        (sb.HDPTopicModel(), np.full((300, 1), 1e6), "fit a sample"),
        (sb.HDPTopicModel(), sparse.eye_array(2, 10**9), "the vocabulary has"),
        (sb.HDPTopicModel(init_topics=5000), X, "at most 2048"),
        (sb.HDPTopicModel(word_prior=0), X, "word_prior must be"),
        (sb.NestedCRPTopicModel(depth=1), X, "depth must be"),
        (sb.NestedCRPTopicModel(depth="deep"), X, "depth must be 'auto' or"),
    ],
)
def test_bad_input_is_refused_by_name(model, counts, message):
    with pytest.raises(ValueError, match=message):
        model.fit(counts)


def test_fractions_and_a_binding_limit_are_warned_of(monkeypatch):
    with pytest.warns(DataConversionWarning, match="TF-IDF"):
        sb.HDPTopicModel(n_warmup=0, n_draws=1).fit(X / 3)
    monkeypatch.setattr(gibbs, "MOST_TOPICS", 16)
    with pytest.warns(ConvergenceWarning, match="most topics"):
        sb.HDPTopicModel(random_state=0).fit(planted(30, 300, 50, 400)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS.values())
def test_scikit_learn_checks(kind):
    check_estimator(kind(n_warmup=int(kind is not sb.HDPTopicModel), n_draws=2, n_jobs=1))
