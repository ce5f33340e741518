"""The text corpora of the benchmarks, split for document completion, and tomotopy on them."""

import csv
import functools
import warnings

import numpy as np
import pandas as pd
from common import scoring, timed
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer


@functools.cache
def corpus(data, name):
    """Training and test documents as arrays of word ids. "news/5" is every fifth message."""
    score = scoring(data)
    if not name.startswith("news"):
        file = {"ap": "ap.ldac.gz", "cora": "cora.ldac"}[name]
        return score.split_documents(score.read_ldac(data / "text" / file))
    table = pd.read_csv(data / "text/20newsgroups.tsv.gz", sep="\t", quoting=csv.QUOTE_NONE)
    words = CountVectorizer(stop_words="english", min_df=5, token_pattern=r"\b[^\W\d_]{2,}\b")
    counts = words.fit_transform(table.text.fillna("")[:: int(name.partition("/")[2] or 1)])
    documents = [np.repeat(line.indices, line.data) for line in counts if line.sum() > 1]
    return score.split_documents(documents)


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
