"""The public data sets, each read from the data folder that docs/benchmarks/index.md describes."""

import csv
import functools
import gzip
import json

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

SUITE = {
    "uci": ["iris", "wine", "vehicle", "ionosphere", "pendigits"],
    "classic": ["forensic_glass"],
    "clustering": ["s2", "s4", "a3", "d31", "r15", "unbalance"],
}
HELD_OUT = 10  # one document in so many


def _codes(labels):
    return pd.factorize(labels)[0]


def _leading_components(X, count):
    centred = X - X.mean(axis=0)
    _, _, directions = np.linalg.svd(centred, full_matrices=False)
    return centred @ directions[:count].T


def _archive(path):
    """{NAME: (X, y)} from the arrays NAME.X and NAME.y."""
    with np.load(path) as arrays:
        names = dict.fromkeys(key.rpartition(".")[0] for key in arrays.files)
        return {name: (arrays[f"{name}.X"], arrays[f"{name}.y"]) for name in names}


def _tables(folder):
    """{NAME: (the other columns, `label`)} from the files NAME.csv.gz."""
    sets = {}
    for path in sorted(folder.glob("*.csv.gz")):
        frame = pd.read_csv(path, keep_default_na=False)
        labels = frame.pop("label").to_numpy()
        sets[path.name.removesuffix(".csv.gz")] = frame, labels
    return sets


def clustering_suite(data):
    """{name: (X, classes)} for 14 sets, none of them rescaled."""
    sets = {}
    for folder, names in SUITE.items():
        for name in names:
            frame = pd.read_csv(data / folder / f"{name}.csv")
            sets[name] = frame.drop(columns="label").to_numpy(float), _codes(frame["label"])
    crabs = pd.read_csv(data / "classic/crabs.csv")
    lengths = crabs.drop(columns=["sp", "sex", "index"])
    sets["crabs"] = lengths.to_numpy(float), _codes(crabs["sp"] + crabs["sex"])
    with np.load(data / "images/mnist_5k.npz") as digits:
        greys = digits["images"].reshape(-1, 28 * 28) / 255
        sets["mnist_pca20"] = _leading_components(greys, 20), digits["labels"]
    return sets


def shapes(data):
    """{name: (X, labellings)} for 27 synthetic sets, to be scored by `best_ari`."""
    return _archive(data / "clustering/shapes.npz")


def real_tables(data):
    """{name: (frame, classes)} for 11 tables beyond the suite."""
    return _tables(data / "tables")


def networks(data):
    """{name: (edges, the group of each node)} for 6 graphs."""
    return _archive(data / "networks/networks.npz")


def texts(data):
    """{name: (list of texts, classes)} for 5 corpora."""
    corpora = _tables(data / "text/labelled")
    return {name: (list(frame["text"]), classes) for name, (frame, classes) in corpora.items()}


def embeddings(data):
    """{name: (a unit vector for each text, classes)} for the corpora of `texts`."""
    sets = _archive(data / "text/embeddings.npz")
    return {name: (X.astype(np.float32), classes) for name, (X, classes) in sets.items()}


def word_counts(documents):
    """For `texts`: words of letters that are in 3 texts, in at most half, and no stop words."""
    limits = {"min_df": 3, "max_df": 0.5, "stop_words": "english"}
    return CountVectorizer(token_pattern=r"\b[^\W\d]{2,}\b", **limits).fit_transform(documents)


def mocap6(data):
    """The 12 channels, the length of each recording, and each frame's behaviour."""
    frame = pd.read_csv(data / "timeseries/mocap6.csv", dtype={"sequence": str})
    channels = frame.drop(columns=["sequence", "t", "label"]).to_numpy()
    return channels, np.bincount(_codes(frame["sequence"])), _codes(frame["label"])


def meeting(data):
    """Speaker embeddings at unit length in 10 components, and speakers, with -1 where two talk."""
    frame = pd.read_csv(data / "timeseries/ami_es2005a_xvectors.csv.gz")
    vectors = frame.drop(columns=["start", "end", "label"]).to_numpy()
    speakers = _codes(frame["label"])
    speakers[frame["label"] == "overlap"] = -1
    return _leading_components(vectors / np.linalg.norm(vectors, axis=1)[:, None], 10), speakers


def signals(data):
    """{name: (values, each step's state)} for 38 waveforms."""
    return _archive(data / "timeseries/tssb.npz")


def motions(data):
    """{name: (X, each frame's activity)} for 5 motion captures."""
    return _archive(data / "timeseries/mocap86.npz")


def indicators(data):
    """{name: (X, the change points of each person who marked it)} for 16 short series."""
    content = json.loads((data / "timeseries/tcpd.json").read_text())
    return {name: (np.array(own["values"], float), own["marks"]) for name, own in content.items()}


def conversations(data, noise):
    """Seven talks among 1 to 5 readers: samples at 16 kHz, and the reader of each 10 ms.

    A turn lasts 2 to 6 s at a gain of its own. Pauses, and frames that are quiet, have reader -1.
    """
    import soundfile

    rng, readings = np.random.default_rng(0), []
    for folder in sorted((data / "voices").iterdir()):
        own = np.concatenate([soundfile.read(path)[0] for path in sorted(folder.iterdir())])
        readings.append((own / own.std())[: len(own) // 160 * 160].reshape(-1, 160))
    for count in 1, 2, 2, 3, 3, 4, 5:
        places, frames, readers = dict.fromkeys(rng.permutation(len(readings))[:count], 0), [], []
        while places:
            reader = rng.choice(list(places))
            turn = readings[reader][places[reader] :][: rng.integers(200, 600)]
            pause = np.zeros((rng.integers(0, 50), 160))
            frames += [turn * rng.uniform(0.02, 0.05), pause]
            readers.append(np.where(np.vstack((turn, pause)).std(axis=1) > 0.2, reader, -1))
            places[reader] += len(turn)
            if len(readings[reader]) - places[reader] < 200:
                del places[reader]
        samples = np.concatenate(frames).ravel()
        yield samples + rng.normal(0, 2e-4 + noise, len(samples)), np.concatenate(readers)


def newsgroups(data):
    return pd.read_csv(data / "text/20newsgroups.tsv.gz", sep="\t", quoting=csv.QUOTE_NONE)


@functools.cache
def corpus(data, name):
    """Training and test documents of "ap", "cora" or "news". "news/5" is every fifth message."""
    if not name.startswith("news"):
        return split(read_ldac(data / "text" / {"ap": "ap.ldac.gz", "cora": "cora.ldac"}[name]))
    words = CountVectorizer(stop_words="english", min_df=5, token_pattern=r"\b[^\W\d_]{2,}\b")
    messages = newsgroups(data).text.fillna("")[:: int(name.partition("/")[2] or 1)]
    counts = words.fit_transform(messages)
    return split([np.repeat(line.indices, line.data) for line in counts if line.sum() > 1])


def read_ldac(path):
    """Each line, `N id:times ...`, as an array with the id of every token."""
    content = path.read_bytes()
    text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode()
    numbers = (np.array(line.replace(":", " ").split(), int) for line in text.splitlines())
    return [line[1::2].repeat(line[2::2]) for line in numbers]


def split(documents):
    """Training and test documents. Only the words of the first are kept, numbered from 0."""
    train = [tokens for place, tokens in enumerate(documents) if place % HELD_OUT]
    used = np.zeros(np.concatenate(documents).max() + 1, bool)
    used[np.concatenate(train)] = True
    ids = used.cumsum() - 1
    test = [tokens[used[tokens]] for tokens in documents[::HELD_OUT]]
    return [ids[tokens] for tokens in train], [ids[tokens] for tokens in test]
