"""Simulated inputs for `everything.py`: a job for each estimator, and files for each verb."""

from itertools import pairwise
from string import ascii_lowercase

import numpy as np
import polars as pl
from scipy import sparse

import stickbreak as sb


def blobs(n, rng, labels=None, d=8):
    labels = rng.integers(6, size=n) if labels is None else labels
    return 4 * rng.normal(size=(6, d))[labels] + rng.normal(size=(n, d))


def table(n, rng):
    return blobs(n, rng), {}, {}


def mixed(n, rng):
    """Numbers with gaps, a column of categories and one of flags."""
    labels = rng.integers(6, size=n)
    X = blobs(n, rng, labels)
    X[rng.random(X.shape) < 0.05] = np.nan
    kind = np.array(list("abcdefgh"))[labels + rng.integers(3, size=n)]
    return pl.DataFrame(X).with_columns(kind=kind, flag=rng.random(n) < labels / 6), {}, {}


def grouped(n, rng):
    groups = np.arange(n) // 100
    given = {"groups": groups}
    return blobs(n, rng, 2 * (groups % 3) + rng.integers(2, size=n)), given, given


def means(n, rng):
    groups = np.arange(n) // 20
    given = {"groups": groups}
    return rng.normal(rng.normal(size=n)[groups])[:, None], given, given


def series(n, rng):
    states = np.cumsum((rng.random(n) < 0.03) * rng.integers(1, 6, n)) % 6
    given = {"lengths": np.diff(np.linspace(0, n, 2 + n // 1000).astype(int))}
    return blobs(n, rng, states, d=4), given, given


def sums(n, rng):
    return (
        (rng.random((n, 6)) < 0.3) @ rng.normal(size=(6, 30)) + rng.normal(0, 0.3, (n, 30)),
        {},
        {},
    )


def ratings(n, rng):
    shape = n // 20, 200
    has, values = rng.random((shape[0], 6)) < 0.3, rng.normal(size=(200, 6))
    rows, columns = np.divmod(rng.choice(shape[0] * 200, n, replace=False), 200)
    cells = (has[rows] * values[columns]).sum(axis=1) + rng.normal(0, 0.3, n)
    asked = {"rows": rows, "columns": rng.permutation(columns)}
    return sparse.csr_array((cells, (rows, columns)), shape), {}, asked


def grouped_sums(n, rng):
    groups = np.arange(n) // 100
    has = (rng.random((n, 6)) < 0.4) & (rng.random((n, 6)) < 0.6)[groups]
    given = {"groups": groups}
    return has @ rng.normal(size=(6, 30)) + rng.normal(0, 0.3, (n, 30)), given, given


def documents(n, rng, labelled=False):
    """A hundred tokens each, from two of twenty topics over 2,000 words."""
    topics = np.array([rng.choice(2000, 5000, p=p) for p in rng.dirichlet(np.full(2000, 0.02), 20)])
    own = rng.integers(20, size=(n, 2))
    words = topics[own.repeat([70, 30], axis=1), rng.integers(5000, size=(n, 100))]
    cells = np.arange(n).repeat(100), words.ravel()
    counts = sparse.csr_array((np.ones(100 * n), cells), shape=(n, 2000))
    return counts, {"y": own[:, 0]} if labelled else {}, {}


def labelled_documents(n, rng):
    return documents(n, rng, labelled=True)


def curve(n, rng):
    X = rng.normal(size=(n, 5))
    return X, {"y": np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.3, n)}, {}


def classes(n, rng):
    X, given, _ = curve(n, rng)
    return X, {"y": given["y"] > 0}, {}


def network(n, rng):
    """A Bayesian network in which each variable has two recent parents."""
    for v in range(n):
        parents = sorted(set(rng.integers(max(v - 6, 0), v, 2).tolist())) if v else []
        yield v, parents, rng.dirichlet(np.ones(3), (3,) * len(parents))


def vectors(n, rng):
    X = blobs(n, rng, d=384) + 4 * rng.normal(size=(n, 384))
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype("f4"), {}, {}


def edges(m, rng):
    """Among a tenth as many nodes, in groups of fifty."""
    a, others = rng.integers(m // 10, size=(2, m))
    return (
        np.column_stack((a, np.where(rng.random(m) < 0.2, others, a // 50 * 50 + others % 50))),
        {},
        {},
    )


def ties(m, rng):
    ends = edges(m, rng)[0]
    return sparse.csr_array((np.ones(m), tuple(ends.T)), (ends.max() + 1,) * 2), {}, {}


def _estimator(kind, make, question, **settings):
    def job(n, rng, n_jobs):
        X, given, asked = make(n, rng)
        model = getattr(sb, kind)(**settings, random_state=0, n_jobs=n_jobs)
        return lambda: model.fit(X, **given), lambda model: getattr(model, question)(X, **asked)

    return job


def _factor_graph(n, rng, n_jobs):
    tables = list(network(n, rng))

    def build():
        model = sb.FactorGraph()
        for v, parents, chances in tables:
            model.add_variable(v, range(3))
            model.add_conditional(v, parents, chances)
        return model

    return build, lambda model: model.marginals({n - 1: 0}, n_jobs=n_jobs)


def _learning(n, rng, n_jobs):
    """Thirty variables, with one cell in twenty missing."""
    codes, parents = np.empty((30, n), int), {}
    for v, parents[v], chances in network(30, rng):
        codes[v] = (chances[tuple(codes[parents[v]])].cumsum(-1) < rng.random((n, 1))).sum(-1)
    cells = np.where(rng.random(codes.shape) < 0.05, np.nan, codes)
    frame = pl.DataFrame({str(v): column for v, column in enumerate(cells)})
    return lambda: sb.FactorGraph.learn(frame, parents), lambda model: model.marginals({29: 0})


def _ising(n, rng, n_jobs):
    side = round(n**0.5)
    image = (np.indices((side, side)).sum(axis=0) % 40 < 20) ^ (rng.random((side, side)) < 0.1)
    return lambda: sb.Ising.from_image(image), lambda model: model.marginals(n_jobs=n_jobs)


def _species(n, rng, n_jobs):
    labels, model = rng.zipf(1.5, n), sb.SpeciesSampling(random_state=0)
    return lambda: model.fit(labels), lambda model: model.expected_new(3 * n)


def _sampler(kind):
    def job(n, rng, n_jobs):
        x, sampler = rng.normal(size=n), getattr(sb, kind)()

        def log_density(t):
            return -0.5 * ((x - t[0]) ** 2).sum() * np.exp(-2 * t[1]) - n * t[1]

        return lambda: sampler.sample(log_density, [0, 0], n**-0.5, random_state=0), None

    return job


def _function(name):
    def job(n, rng, n_jobs):
        x = np.where(rng.random(n) < 0.5, rng.normal(2, 1, n), rng.normal(0, 10**0.5, n))
        return lambda: getattr(sb, name)(x), None

    return job


def job(name):
    """A function of (size, generator, threads), which gives the fit and the question to time."""
    kind, _, variant = name.partition(":")
    if variant == "learn":
        return _learning
    if kind in ("FactorGraph", "Ising"):
        return _factor_graph if kind == "FactorGraph" else _ising
    if kind == "SpeciesSampling":
        return _species
    if kind in ("MetropolisHastings", "SliceSampler"):
        return _sampler(kind)
    if kind.startswith("fit_"):
        return _function(kind)
    make, question = _INPUTS[kind]
    if variant == "auto":
        return _estimator(kind, make, question, depth="auto")
    if variant == "ratings":
        return _estimator(kind, ratings, "predict_cells")
    if name == "BPMeans:groups":
        return _estimator(kind, grouped_sums, question)
    if variant in ("mixed", "embeddings"):
        return _estimator(kind, mixed if variant == "mixed" else vectors, question)
    return _estimator(kind, make, question, **{"inference": variant} if variant else {})


_INPUTS = {
    "DirichletProcessMixture": (table, "predict_proba"),
    "PitmanYorMixture": (table, "predict_proba"),
    "MixtureOfFiniteMixtures": (table, "predict_proba"),
    "FiniteMixture": (table, "predict_proba"),
    "HierarchicalDirichletProcessMixture": (grouped, "predict_proba"),
    "NestedDirichletProcessMixture": (grouped, "predict_proba"),
    "HierarchicalNormal": (means, "score_samples"),
    "NetworkCommunities": (ties, "predict"),
    "HDPTopicModel": (documents, "transform"),
    "NestedCRPTopicModel": (documents, "transform"),
    "HDPHMM": (series, "predict"),
    "Segmenter": (series, "predict"),
    "BetaProcessHMM": (series, "predict"),
    "DPMeans": (table, "predict"),
    "HDPMeans": (grouped, "predict"),
    "BPMeans": (sums, "transform"),
    "IndianBuffetFactorization": (sums, "transform"),
    "HierarchicalBetaProcess": (labelled_documents, "predict_proba"),
    "GPRegressor": (curve, "predict_interval"),
    "GPClassifier": (classes, "predict_proba"),
    "BayesianLinearRegression": (curve, "predict_interval"),
    "BayesianProbitRegression": (classes, "predict_proba"),
    "BayesianLogisticRegression": (classes, "predict_proba"),
}


def _csv(make, column=None):
    def write(n, rng, folder):
        X, given, _ = make(n, rng)
        frame = pl.DataFrame(X).fill_nan(None)
        if column:
            frame = frame.with_columns(pl.Series(column, *given.values()))
        frame.write_csv(folder / "input.csv", float_precision=4)
        return [folder / "input.csv"]

    return write


def _text(n, rng, folder):
    counts = documents(n, rng)[0]
    words = np.array(["".join(rng.choice(list(ascii_lowercase), 7)) for _ in range(2000)])
    with open(folder / "input.txt", "w") as file:
        for first, last in pairwise(counts.indptr):
            times = counts.data[first:last].astype(int)
            print(*rng.permutation(words[counts.indices[first:last]].repeat(times)), file=file)
    return [folder / "input.txt"]


def _recording(seconds, rng, folder):
    """The example's voices over and over, with new noise each time."""
    import soundfile

    from stickbreak.io.audio import voices

    samples, rate = voices()
    samples = np.resize(samples, seconds * rate)
    soundfile.write(folder / "input.wav", samples + rng.normal(0, 1e-3, len(samples)), rate)
    return [folder / "input.wav"]


def _uai(n, rng, folder):
    tables = list(network(n, rng))
    with open(folder / "input.uai", "w") as file:
        print("BAYES", n, "3 " * n, n, sep="\n", file=file)
        for v, parents, _ in tables:
            print(len(parents) + 1, *parents, v, file=file)
        for _, _, chances in tables:
            print(chances.size, *chances.ravel(), file=file)
    return [folder / "input.uai"]


def _new_rows(n, rng, folder):
    X = blobs(n, rng)
    frame = pl.DataFrame(X)
    sb.DirichletProcessMixture(random_state=0).fit(frame[:5000]).save(folder / "model.npz")
    frame.write_csv(folder / "input.csv", float_precision=4)
    return [folder / "model.npz", folder / "input.csv"]


def arguments(name, n, rng, folder):
    """Write the input of a verb to `folder`, and give its command line."""
    write, options = {
        "cluster": (_csv(table), ""),
        "cluster:mixed": (_csv(mixed), ""),
        "cluster:groups": (_csv(grouped, "site"), "--groups site"),
        "cluster:dp-means": (_csv(table), "--model dp-means"),
        "communities": (_csv(edges), ""),
        "topics": (_text, ""),
        "segment": (_csv(series), ""),
        "diarize": (_recording, ""),
        "features": (_csv(sums), ""),
        "features:groups": (_csv(grouped_sums, "site"), "--groups site"),
        "regress": (_csv(curve, "y"), "--target y"),
        "regress:linear": (_csv(curve, "y"), "--target y --model linear"),
        "infer": (_uai, "--evidence 9=0"),
        "apply": (_new_rows, ""),
    }[name]
    return [name.partition(":")[0], *map(str, write(n, rng, folder)), *options.split()]
