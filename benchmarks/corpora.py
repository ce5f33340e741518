"""Documents as a matrix of counts, and the peers on them."""

import warnings

import numpy as np
from common import timed
from scipy import sparse


def matrix(documents):
    rows = np.repeat(np.arange(len(documents)), list(map(len, documents)))
    return sparse.csr_array((np.ones(len(rows)), (rows, np.concatenate(documents))))


def tomotopy(kind, train, sweeps, **settings):
    """The seconds that one thread trains for, and the topics."""
    import tomotopy

    warnings.filterwarnings("ignore", "The training result may differ")
    model = getattr(tomotopy, kind)(seed=1, **settings)
    for document in train:
        model.add_doc(list(map(str, document)))
    seconds, _ = timed(lambda: model.train(sweeps, workers=1))
    live = [k for k in range(model.k) if kind == "LDAModel" or model.is_live_topic(k)]
    topics = np.array([model.get_topic_word_dist(k) for k in live])
    return seconds, topics[:, np.argsort(list(map(int, model.used_vocabs)))]


def lda_labels(counts, k):
    """Each document's largest topic in tomotopy's LDA, after 500 sweeps. An empty one has -1."""
    import tomotopy

    model, labels = tomotopy.LDAModel(k=k, seed=1), np.full(counts.shape[0], -1)
    filled = np.flatnonzero(np.diff(counts.indptr))
    for own in counts[filled]:
        model.add_doc(list(map(str, own.indices.repeat(own.data))))
    model.train(500, workers=1)
    labels[filled] = [document.get_topic_dist().argmax() for document in model.docs]
    return labels


def bertopic(texts, vectors):
    """The labels at its defaults, with a seed, and those with each outlier in its nearest topic."""
    from bertopic import BERTopic
    from umap import UMAP

    reducer = UMAP(15, 5, metric="cosine", min_dist=0.0, random_state=0)
    labels = (model := BERTopic(umap_model=reducer, language=None)).fit_transform(texts, vectors)[0]
    placed = model.reduce_outliers(texts, labels, strategy="embeddings", embeddings=vectors)
    return [np.array(labels), np.array(placed)]
