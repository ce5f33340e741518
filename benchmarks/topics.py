"""Topic models against tomotopy, NMF and BERTopic, on one thread.

    python benchmarks/topics.py DATA [PART ...]

Needs tomotopy and pandas, and BERTopic for that column of `embedded`. `news` takes about twenty
minutes, nearly all of it in tomotopy.
"""

from common import local_cluster, row, run, timed

# isort: split
import csv
import time
import tracemalloc
from copy import copy
from functools import cache
from importlib.util import find_spec

import datasets
import numpy as np
import pandas as pd
import scoring
from corpora import bertopic, lda_labels, matrix, tomotopy
from datasets import corpus
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_rand_score

import stickbreak as sb
from stickbreak.models.topics.corpus import Corpus, Fixed, tally
from stickbreak.models.topics.run import first_run
from stickbreak.models.topics.shards import Shards
from stickbreak.numerics.pool import Pool


def finest(model):
    return model.cut(model.levels_[-1]) if hasattr(model, "cut") else model


def ours(data, name, kind=sb.HDPTopicModel, **settings):
    train, test = corpus(data, name)
    counts, model = matrix(train), kind(random_state=0, n_jobs=1).set_params(**settings)
    seconds, _ = timed(lambda: model.fit(counts))
    model = finest(model)
    perplexity = scoring.perplexity(model.components_, test)
    row(name, kind.__name__, settings, f"{model.n_topics_} topics", perplexity, f"{seconds:.2f} s")


def theirs(data, name, kind="LDAModel", sweeps=800, **settings):
    train, test = corpus(data, name)
    seconds, topics = tomotopy(kind, train, sweeps, **settings)
    perplexity = scoring.perplexity(topics, test)
    row(name, kind, sweeps, settings, f"{len(topics)} topics", perplexity, f"{seconds:.2f} s")


def compile_kernels(kind=sb.HDPTopicModel):
    counts = np.random.default_rng(0).poisson(1, (20, 20))
    row("first fit, with any compiling", timed(lambda: kind().fit(counts))[0])


def ap(data):
    compile_kernels()
    theirs(data, "ap", k=200)
    ours(data, "ap")
    ours(data, "ap", n_warmup=40, n_draws=15)


def judged(name, texts, classes):
    """The default level's count and index, beside peers that are told the number of classes.

    Its coherence is beside NMF's at its own count.
    """
    counts, told = datasets.word_counts(texts), len(set(classes))
    model, other = (sb.HDPTopicModel(random_state=seed, n_jobs=1).fit(counts) for seed in (0, 1))
    labels, again = (own.transform(counts).argmax(axis=1) for own in (model, other))
    weighted, peer = TfidfTransformer().fit_transform(counts), copy(model)
    rivals = lda_labels(counts, told), NMF(told, random_state=0).fit_transform(weighted).argmax(1)
    figures = [adjusted_rand_score(classes, own) for own in (labels, *rivals)]
    figures += [adjusted_rand_score(labels, again), model.coherence(counts).mean()]
    for values in weighted, counts:
        peer.components_ = NMF(model.n_topics_, random_state=0).fit(values).components_
        figures.append(peer.coherence(counts).mean())
    row(name, told, model.n_topics_, *figures)
    return figures


HEADINGS = (
    *("classes", "topics", "index", "LDA, told", "NMF, told", "two seeds"),
    *("coherence", "NMF's on TF-IDF", "on counts"),
)


def labelled(data):
    """The five corpora that the rule for themes was chosen on."""
    row("corpus", *HEADINGS)
    figures = [judged(name, *own) for name, own in datasets.texts(data).items()]
    row("mean", "", "", *np.mean(figures, axis=0))


@cache
def newsgroups(data):
    return pd.read_csv(
        data / "text/20newsgroups.tsv.gz", sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False
    )


def posts(data, groups, n, seed):
    table = newsgroups(data)
    some = table[table.label.str.contains(groups)].sample(n, random_state=seed)
    return list(some.text), list(some.label)


def fresh(data):
    """Subsets of the newsgroups. Nothing was chosen on the last two."""
    row("groups", *HEADINGS)
    for groups, n in [
        ("ms-windows|autos|baseball|space|christian|mideast", 2000),
        ("windows.x|motorcycles|hockey|electronics|atheism|guns", 2000),
        ("windows.x|autos|space", 450),
        ("graphics|ibm|autos|baseball|crypt|sci.med|christian|mideast|forsale|space", 2500),
    ]:
        judged(groups.replace("|", ", "), *posts(data, groups, n, 8))


def sizes(data):
    """Themes and mean index for three samples of newsgroups. No constant was chosen on them.

    The last column has the words of such posts dealt to them at random.
    """
    others = ["graphics", "motorcycles", "hockey", "electronics", "atheism", "guns"]
    rng, subjects = np.random.default_rng(0), (1, 2, 3, 6)
    row("posts", *subjects, "shuffled")
    for n in 100, 300, 450, 1000, 2000:
        cells = []
        for count in subjects:
            found, indices = [], []
            for seed in range(3 * (n <= 780 * count)):
                groups = "|".join(rng.choice(others, count, replace=False))
                texts, classes = posts(data, groups, n, seed)
                counts = datasets.word_counts(texts)
                model = sb.HDPTopicModel(random_state=seed, n_jobs=1).fit(counts)
                found.append(model.n_topics_)
                indices.append(adjusted_rand_score(classes, model.transform(counts).argmax(axis=1)))
            cells.append(f"{found} {np.mean(indices):.2f}" if found else "")
        tokens = Corpus.of(counts)
        shuffled = tally(tokens.documents, rng.permutation(tokens.words), counts.shape)
        row(n, *cells, sb.HDPTopicModel(random_state=0, n_jobs=1).fit(shuffled).n_topics_)


def few(data):
    for n in 3, 12:
        samples = (posts(data, "autos|space|christian", n, seed)[0] for seed in range(5))
        each = (CountVectorizer(stop_words="english").fit_transform(texts) for texts in samples)
        row(f"{n} posts", [sb.HDPTopicModel(random_state=0).fit(own).n_topics_ for own in each])


def embedded(data):
    """What `topics --embed` does, from the stored vectors, so that BERTopic gets the same."""
    row("corpus", "topics", "index", "BERTopic's topics", "index", "with its outliers placed")
    texts, indices = datasets.texts(data), []
    for name, (vectors, classes) in datasets.embeddings(data).items():
        clusters = sb.DirichletProcessMixture(random_state=0, n_jobs=1).fit(vectors)
        counts = datasets.word_counts(texts[name][0])
        model = sb.EmbeddedTopicModel().fit(counts, vectors=vectors, clusters=clusters)
        found = [model.transform(vectors).argmax(axis=1)]
        found += bertopic(texts[name][0], vectors) if find_spec("bertopic") else []
        indices.append([adjusted_rand_score(classes, own) for own in found])
        row(
            name,
            model.n_topics_,
            indices[-1][0],
            *(own.max() + 1 for own in found[1:2]),
            *indices[-1][1:],
        )
    row("mean", *np.mean(indices, axis=0))


def long(data):
    ours(data, "ap", n_warmup=600, n_draws=100)


def grid(name):
    def part(data):
        ours(data, name)
        for k in 20, 50, 100, 200, 400:
            theirs(data, name, k=k)

    return part


def starts(data):
    for name in "ap", "cora":
        for first in 1, 300:
            ours(data, name, init_topics=first)


def offers(data):
    """Counts by the size of the corpus and of the offer, and where a long exact chain goes."""
    train, test = corpus(data, "cora")
    counts, held = matrix(train), matrix(test)
    held.resize((len(test), counts.shape[1]))
    row("corpus", "settings", "topics", "perplexity", "with the model's own prior")
    for step, settings in (4, {}), (1, {}), (1, {"init_topics": 500}), (1, {"n_draws": 1500}):
        model = finest(sb.HDPTopicModel(random_state=0, **settings).fit(counts[::step]))
        perplexities = scoring.perplexity(model.components_, test), model.perplexity(held)
        row(f"cora/{step}", settings, model.draws_["n_topics"][0, -1], *perplexities)


def overlapping(data):
    """Documents, their length, and the Dirichlet parameters of topics and of documents."""
    for count, n, length, words, shares in [
        (20, 1000, 100, 0.05, 0.5),
        (20, 1000, 100, 0.5, 0.1),
        (20, 1000, 100, 0.3, 0.3),
        (20, 1000, 100, 0.1, 1.0),
        (60, 500, 30, 0.02, 0.01),
    ]:
        found = []
        for seed in range(3):
            rng = np.random.default_rng(seed)
            topics = rng.dirichlet(np.full(1000, words), count)
            counts = rng.multinomial(length, rng.dirichlet(np.full(count, shares), n) @ topics)
            found.append(sb.HDPTopicModel(random_state=seed).fit(counts).n_topics_)
        row(f"{count} topics", n, length, words, shares, found)


def stream(data):
    """AP in one pass of 200 documents at a time, and as a whole."""
    compile_kernels()
    train, test = corpus(data, "ap")
    counts, held = matrix(train), matrix(test)
    held.resize((len(test), counts.shape[1]))
    for size in 200, None:
        model, began = sb.HDPTopicModel(random_state=0), time.perf_counter()
        for first in range(0, len(train), size) if size else ():
            model.partial_fit(counts[first : first + size])
        model = model if size else model.fit(counts)
        seconds = f"{time.perf_counter() - began:.1f} s"
        perplexities = scoring.perplexity(finest(model).components_, test), model.perplexity(held)
        row(
            size or "whole",
            f"{model.n_topics_} of {model.levels_[-1]} topics",
            *perplexities,
            seconds,
        )


def cluster(data):
    """Five copies of AP: one thread, two threads, and two worker processes on loopback.

    A sweep's time is the difference between a longer and a shorter fit.
    """
    counts = sparse.vstack([matrix(corpus(data, "ap")[0])] * 5)
    model = sb.HDPTopicModel(n_warmup=0, random_state=0)

    def fit(name, n_jobs):
        def seconds(n_draws):
            return timed(lambda: model.set_params(n_jobs=n_jobs, n_draws=n_draws).fit(counts))[0]

        _, short, long = map(seconds, (1, 10, 60))
        checksum = f"checksum {model.components_.std():.15g}"
        row(name, f"{(long - short) / 50:.3f} s a sweep", f"{long:.1f} s in all", checksum)
        return long - short

    one, threads = fit("one thread", 1), fit("two threads", 2)
    with local_cluster(2) as client, sb.use_cluster(client):
        workers = fit("two workers", 1)
    row("speed-up of two threads, and of two workers", one / threads, one / workers)


def planted(data):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        topics = rng.dirichlet(np.full(1000, 0.05), 20)
        counts = rng.multinomial(100, rng.dirichlet(np.full(20, 0.1), 1000) @ topics)
        row("20 topics", sb.HDPTopicModel(random_state=seed).fit(counts).n_topics_)

        leaves = rng.integers(9, size=600)
        paths = np.column_stack((0 * leaves, 1 + leaves // 3, 4 + leaves))
        chances = np.einsum("dl,dlw->dw", rng.dirichlet([5, 5, 5], 600), topics[paths])
        model = sb.NestedCRPTopicModel(random_state=seed).fit(rng.multinomial(100, chances))
        agreements = (adjusted_rand_score(paths[:, i], model.paths_[:, i]) for i in (1, 2))
        row("a tree of 1, 3 and 9", np.bincount(model.levels_), *agreements)


def tree(data):
    """The peer's setting is the best of a grid over alpha, eta and gamma."""
    compile_kernels(sb.NestedCRPTopicModel)
    ours(data, "cora", sb.NestedCRPTopicModel)
    for sweeps in 200, 800:
        theirs(data, "cora", "HLDAModel", sweeps, depth=3, alpha=10, eta=0.1, gamma=1)


def scale(data):
    """AP and ten copies of it, both with 250 topics. Peak memory is that of a short whole fit."""
    compile_kernels()
    for copies in 1, 10:
        counts, rng = (
            sparse.vstack([matrix(corpus(data, "ap")[0])] * copies),
            np.random.default_rng(0),
        )
        shards = Shards.of(counts, counts.sum(axis=1), counts.sum(axis=0), Pool())
        chain = first_run(shards, None, Fixed(10.0, 4.0), 250, (0, 0), rng).chain

        def sweep(chain=chain):
            chain.sweep()
            chain.draw_weights(())

        timed(sweep, 25)
        seconds, _ = timed(sweep, 5)
        tracemalloc.start()
        sb.HDPTopicModel(n_warmup=0, n_draws=2, init_topics=250, n_jobs=1).fit(counts)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        row(f"{counts.sum():,.0f} tokens", f"{1e3 * seconds:.1f} ms a sweep", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    plain = (
        labelled,
        fresh,
        sizes,
        few,
        embedded,
        ap,
        long,
        starts,
        offers,
        planted,
        overlapping,
        stream,
        tree,
        scale,
        cluster,
    )
    parts = {part.__name__: part for part in plain}
    run(__doc__, parts | {"cora": grid("cora"), "news_fifth": grid("news/5"), "news": grid("news")})
