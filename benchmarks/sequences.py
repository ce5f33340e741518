"""Accuracy, speed and memory of the sequence models: python benchmarks/sequences.py DATA [PART...]

The peers are claspy, ruptures and hmmlearn. Kernels are compiled before anything is timed.
"""

from common import row, run, timed

# isort: split
import resource
import time
import warnings
from functools import partial
from itertools import product

import datasets
import numpy as np
import pandas as pd
import scoring
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

import stickbreak as sb

SEEDS = range(10)


def planted(n, d, k, seed=0, stay=0.98, gap=2.0):
    rng = np.random.default_rng(seed)
    labels = np.cumsum((rng.random(n) > stay) * rng.integers(1, k, n)) % k
    X, means = rng.standard_normal((n, d)), gap * rng.standard_normal((k, d))
    for start in range(0, n, 100_000):
        X[start : start + 100_000] += means[labels[start : start + 100_000]]
    return X, labels


def compile_kernels():
    X = planted(400, 3, 2)[0]
    engines = "variational", sb.Gibbs(10, 0, 1)
    seconds = timed(lambda: [sb.HDPHMM(inference=engine).fit(X) for engine in engines])[0]
    row("compiling or loading kernels", seconds)


def scored(name, make, X, truth, lengths=None, seeds=SEEDS):
    """Medians over the seeds, and then each seed's own figures."""
    found = []
    for seed in seeds:
        seconds, model = timed(lambda seed=seed: make(seed).fit(X, lengths=lengths))
        error = scoring.hamming(truth, model.labels_)
        found.append((error, model.n_states_, model.power_, seconds))
    row(name, *np.median(found, axis=0).tolist(), np.round(found, 3).tolist())


def segmented(X):
    return sb.Segmenter(random_state=0, n_jobs=1).fit(X)


def compared(suite, methods, score):
    """Mean scores on one thread, also for the first, third, ... series and for the others."""
    row("method", "mean", "odd series", "even series", "CPU seconds a series")
    for name, method in methods.items():
        with threadpool_limits(1):
            for X, _ in list(suite.values())[:4]:  # compiles
                method(X)
            runs = [timed(partial(method, X), clock=time.process_time) for X, _ in suite.values()]
        seconds, found = zip(*runs, strict=True)
        scores = np.array(list(map(score, found, *zip(*suite.values(), strict=True))))
        row(name, scores.mean(), scores[::2].mean(), scores[1::2].mean(), np.mean(seconds))


def signals(data):
    from claspy.segmentation import BinaryClaSPSegmentation

    vars(np).setdefault("trapz", np.trapezoid)  # claspy 0.2.8 uses the old name

    def covering(points, X, states):
        return scoring.covering(np.flatnonzero(np.diff(states)) + 1, points, len(X))

    methods = {
        "Segmenter": lambda X: segmented(X).change_points_,
        "ClaSP": lambda X: BinaryClaSPSegmentation(n_jobs=1).fit_predict(X.astype(float)),
        "no change": lambda X: [],
    }
    compared(datasets.signals(data), methods, covering)


def indicators(data):
    import ruptures

    def binary(X):
        X = pd.DataFrame(X).interpolate(limit_direction="both")
        X = ((X - X.mean()) / X.std(ddof=0)).to_numpy()
        return ruptures.Binseg("l2", jump=1).fit_predict(X, pen=3 * np.log(len(X)) * X.shape[1])

    def covering(points, X, marks):
        return np.mean([scoring.covering(own, points, len(X)) for own in marks])

    methods = {
        "Segmenter": lambda X: segmented(X).change_points_,
        "binary segmentation": binary,
        "no change": lambda X: [],
    }
    compared(datasets.indicators(data), methods, covering)


def motions(data):
    from hmmlearn.hmm import GaussianHMM

    def told(X):
        count = next(len(set(y)) for own, y in suite.values() if own is X)
        return GaussianHMM(count, "full", n_iter=100, random_state=0).fit(X).predict(X)

    suite = datasets.motions(data)
    methods = {"Segmenter": lambda X: segmented(X).labels_, "hmmlearn, told the count": told}
    compared(suite, methods, lambda labels, X, truth: scoring.best_ari(truth, labels))


def calibration(data):
    """Planted noise of several shapes, with no change and with one. No seed chose a constant."""
    t, seeds = np.arange(600), range(5000, 5040)

    def wet(rng, chance):
        return rng.exponential(size=600) * (rng.random(600) < chance)

    kinds = {
        "Gaussian level": lambda rng, z: rng.normal(size=600) + z,
        "Student's level": lambda rng, z: rng.standard_t(3, 600) + 1.5 * z,
        "Student's spread": lambda rng, z: rng.standard_t(3, 600) * (1 + 1.5 * z),
        "skewed level": lambda rng, z: rng.exponential(size=600) - 1 + 0.8 * z,
        "skewed level, on a trend": lambda rng, z: rng.exponential(size=600) + t / 200 + 2 * z,
        "steps of a heavy-tailed walk": lambda rng, z: np.cumsum(
            rng.standard_t(4, 600) * (1 + 1.5 * z)
        ),
        "overdispersed counts": lambda rng, z: rng.poisson(rng.gamma(0.7, (1 + 2 * z) / 0.7)),
        "share of amounts above 0": lambda rng, z: wet(rng, 0.2 + 0.4 * z),
        "size of amounts above 0": lambda rng, z: wet(rng, 0.35) * (1 + 3 * z),
        "rate of rare events": lambda rng, z: rng.random(600) < 0.03 + 0.22 * z,
    }
    row("change in", "steady, yet cut", "found", "with others", "interval holds", "its rows")
    for name, draw in kinds.items():
        cut, found = 0, []
        for rng in map(np.random.default_rng, seeds):
            cut += segmented(1.0 * draw(rng, 0 * t)).n_states_ > 1
            at = rng.integers(150, 450)
            own = pd.DataFrame(segmented(1.0 * draw(rng, t >= at)).changes_)
            if len(own):
                near = own.iloc[(own["row"] - at).abs().argmin()]
                low, high = near["earliest"], near["latest"]
                found.append((len(own) > 1, low <= at <= high, high - low + 1))
        others, holds, _ = np.sum(found, axis=0).astype(int).tolist()
        row(name, cut, len(found), others, holds, np.median(found, axis=0)[2])


def halves(data):
    """The cost of a segment of windows, and the weight of its Gaussian, by cross-validation."""
    from unittest.mock import patch

    from stickbreak.models.sequences import heuristics

    def covering(model, y):
        return scoring.covering(np.flatnonzero(np.diff(y)) + 1, model.change_points_, len(y))

    scorers = {"signals": covering, "motions": lambda model, y: scoring.best_ari(y, model.labels_)}
    grid = list(product((40.0, 60.0, 90.0, 130.0), (0.05, 0.1, 0.2, 0.4)))
    row("suite", "at the defaults", "held out", "chosen on the odd series", "on the even")
    for name, score in scorers.items():
        usual, table = [], []
        for X, y in getattr(datasets, name)(data).values():
            usual.append(score(model := segmented(X), y))
            table.append([usual[-1]] * len(grid))
            for i, (cost, weight) in enumerate(grid if model.kind_ == "windows" else ()):
                tried = {"SEGMENT_COST": cost, "INNER_COST": cost, "GAUSSIAN_WEIGHT": weight}
                with patch.multiple(heuristics, **tried):
                    table[-1][i] = score(sb.Segmenter(kind="windows", n_jobs=1).fit(X), y)
        table = np.array(table)
        odd, even = (table[half::2].mean(axis=0).argmax() for half in (0, 1))
        held = np.append(table[1::2, odd], table[::2, even])
        row(name, np.mean(usual), held.mean(), grid[odd], grid[even])


def accuracy(data):
    compile_kernels()
    row("data", "Hamming", "states", "power", "seconds", "by seed")
    X, lengths, truth = datasets.mocap6(data)
    scored("mocap6", lambda s: sb.HDPHMM(1, random_state=s), X, truth, lengths)
    scored("meeting", lambda s: sb.HDPHMM(random_state=s), *datasets.meeting(data))
    seconds, model = timed(lambda: segmented(datasets.meeting(data)[0]))
    error = scoring.hamming(datasets.meeting(data)[1], model.labels_)
    row("meeting, Segmenter", error, model.n_states_, model.kind_, seconds, "")
    for first in (1, 50):
        engine = sb.Variational(init_clusters=first)
        make = lambda s, engine=engine: sb.HDPHMM(inference=engine, random_state=s)  # noqa: E731
        scored(f"8 planted, from {first}", make, *planted(10_000, 4, 8), seeds=range(3))


def drawn_at_random(seed, lingering, gaps, counts):
    """Planted states of unit spread, whose nearest neighbours are typically a gap apart."""
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(500, 2500), rng.integers(1, 5), rng.integers(*counts)
    labels = (
        np.cumsum((rng.random(n) < 1 / rng.uniform(15, 80)) * rng.integers(1, max(k, 2), n)) % k
    )
    means = rng.normal(size=(k, d)) if d > 1 else np.arange(k)[:, None] * 1.0
    apart = np.linalg.norm(means[:, None] - means, axis=2) + 1e9 * np.eye(k)
    means *= rng.uniform(*gaps) / np.median(apart.min(axis=1))
    lag = rng.uniform(*lingering)
    noise = lfilter([np.sqrt(1 - lag**2)], [1, -lag], rng.normal(size=(n, d)), axis=0)
    return means[labels] + noise, labels


def power(data):
    """`HDPHMM` on series that chose none of its constants, beside hmmlearn with BIC."""
    from hmmlearn.hmm import GaussianHMM

    def ours(X):
        return sb.HDPHMM(random_state=0, n_jobs=1).fit(X).labels_

    def peer(X):
        """One more state at a time, up to 20, until two counts in a row are no better."""
        fits = []
        while len(fits) < 20 and (not fits or len(fits) - np.argmin([b for b, _ in fits]) < 3):
            model = GaussianHMM(len(fits) + 1, "full", n_iter=50, random_state=0).fit(X)
            fits.append((model.bic(X), model.predict(X)))
        return min(fits, key=lambda fit: fit[0])[1]

    kinds = {
        "states that overlap": ((0, 0), (1.5, 3), (2, 6)),
        "states in autoregressive noise": ((0.3, 0.9), (2.5, 5), (2, 6)),
        "autoregressive noise alone": ((0.3, 0.97), (0, 0), (1, 2)),
    }
    suites = {
        name: [drawn_at_random(1000 + seed, *kind) for seed in range(10)]
        for name, kind in kinds.items()
    }
    compile_kernels()
    row("series", "method", "Hamming", "right counts", "mean count", "CPU seconds a series")
    for name, suite in (suites | {"motions": list(datasets.motions(data).values())}).items():
        for title, method in ("HDPHMM", ours), ("hmmlearn with BIC", peer):
            found = []
            for X, truth in suite:
                with threadpool_limits(1):
                    seconds, labels = timed(partial(method, X), clock=time.process_time)
                count, error = len(set(labels)), scoring.hamming(truth, labels)
                found.append((error, count == len(set(truth)), count, seconds))
            row(name, title, *np.mean(found, axis=0).tolist())


def beta_process(data):
    compile_kernels()
    X, lengths, truth = datasets.mocap6(data)
    scored("mocap6", lambda s: sb.BetaProcessHMM(1, random_state=s), X, truth, lengths)


def iteration(data):
    """The difference between a long and a short run, so that neither side pays for its start."""
    from hmmlearn.hmm import GaussianHMM
    from hmmlearn.vhmm import VariationalGaussianHMM

    compile_kernels()
    X = planted(100_000, 10, 20, gap=1.0)[0]

    def each(make, short, long, repeats):
        seconds = [timed(lambda n=n: make(n).fit(X), repeats)[0] for n in (short, long)]
        return (seconds[1] - seconds[0]) / (long - short)

    def peer(kind):
        fixed = {"covariance_type": "full", "implementation": "scaling", "random_state": 0}
        return each(lambda n: kind(20, n_iter=n, tol=-np.inf, **fixed), 1, 5, 1)

    def ours(engine):
        return each(lambda n: sb.HDPHMM(inference=engine(n), random_state=0, n_jobs=1), 2, 32, 2)

    with threadpool_limits(1):
        row("engine", "seconds", "hmmlearn", "ratio")
        mine, theirs = ours(lambda n: sb.Gibbs(2, n, 1, init_clusters=20)), peer(GaussianHMM)
        row("Gibbs, against EM", mine, theirs, theirs / mine)
        mine = ours(lambda n: sb.Variational(n, 0, moves=False, init_clusters=20))
        row("variational", mine, theirs := peer(VariationalGaussianHMM), theirs / mine)


def long(data):
    compile_kernels()
    row("steps", "seconds", "passes", "states", "Hamming", "peak GB, input included")
    for n in (500_000, 5_000_000):
        X, truth = planted(n, 10, 8)
        seconds, model = timed(lambda X=X: sb.HDPHMM(random_state=0).fit(X))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        error = scoring.hamming(truth[::10], model.labels_[::10])
        row(n, seconds, model.n_iter_, model.n_states_, error, peak)


def growth(data):
    """CPU seconds of `Segmenter` for ten times the rows, on a series of each kind."""
    row("series", "kind", "100,000 steps", "1,000,000 steps", "ratio", "Hamming")

    def levels(n):
        truth = np.arange(n) * 10 // n % 3
        return truth + np.random.default_rng(0).normal(size=n), truth

    def waves(n):
        truth, rng = np.arange(n) * 10 // n % 2, np.random.default_rng(0)
        phases = np.cumsum(rng.normal(0.25, 0.05, n))
        return np.where(truth, np.sin(phases), phases / np.pi % 2 - 1) + rng.normal(
            0, 0.1, n
        ), truth

    for name, make in {
        "states": partial(planted, d=4, k=5),
        "levels": levels,
        "waves": waves,
    }.items():
        seconds = []
        for n in 3000, 100_000, 1_000_000:
            X, truth = make(n)
            took, model = timed(partial(segmented, X), clock=time.process_time)
            seconds.append(took)
        error = scoring.hamming(truth, model.labels_)
        row(name, model.kind_, *seconds[1:], seconds[2] / seconds[1], error)


def threads(data):
    """Whole fits of 2,000,000 x 10 steps with 8 states."""
    compile_kernels()
    row("sequences", "one thread", "two", "gain")
    X = planted(2_000_000, 10, 8)[0]
    for count in 1, 200:
        lengths = [len(X) // count] * count
        fits = (
            partial(sb.HDPHMM(random_state=0, n_jobs=n).fit, X, lengths=lengths) for n in (1, 2)
        )
        one, two = (timed(fit, 2)[0] for fit in fits)
        row(count, one, two, one / two)


def conversations(data):
    """`stickbreak diarize` on real voices. Speech that is missed counts as wrong."""
    from stickbreak.io.audio import frames_of
    from stickbreak.io.speech import Detector
    from stickbreak.models.sequences.speakers import find_speakers, find_speech, turns_of

    row("noise", "Hamming", "right counts of 7", "CPU seconds a minute")
    for noise in 0.0, 0.006:
        found = []
        for samples, truth in datasets.conversations(data, noise):
            start, frames = time.process_time(), frames_of([samples], 16_000, Detector())
            speech = find_speech(frames.decibels, frames.chances)
            turns = turns_of(find_speakers(frames.cepstra, speech, random_state=0)[0], 1)
            labels = np.full(len(truth), -1)
            for first, stop, speaker in zip(*turns.values(), strict=True):
                labels[first:stop] = speaker
            error = scoring.hamming(truth, labels)
            pace = (time.process_time() - start) * 6000 / len(truth)
            found.append((error, labels.max() + 1 == len(set(truth) - {-1}), pace))
        error, right, _ = np.mean(found, axis=0).tolist()
        row(noise, error, 7 * right, np.median(found, axis=0)[2])


def clips(data):
    """Speech frames of the AMI clips, as `stickbreak diarize` treats them."""
    from stickbreak.models.sequences.speakers import Speech, find_speakers

    table, found = pd.read_csv(data / "timeseries/ami_clips_mfcc.csv.gz"), []
    row("clip", "speakers", "found", "Hamming", "one speaker")
    for name, clip in table.groupby("sequence", sort=False):
        speech = (clip.label != "nonspeech").to_numpy()
        truth = np.where(speech & (clip.label != "overlap"), pd.factorize(clip.label)[0], -1)
        labels = find_speakers(
            clip.filter(like="mfcc").to_numpy(), Speech(speech, speech), random_state=0
        )[0]
        found.append([scoring.hamming(truth, each) for each in (labels, 0 * labels)])
        row(name, len(set(truth) - {-1}), labels.max() + 1, *found[-1])
    row("mean", "", "", *np.mean(found, axis=0).tolist())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = signals, indicators, motions, calibration, halves, growth, accuracy, power
    parts += beta_process, iteration, long, threads, conversations, clips
    run(__doc__, {part.__name__: part for part in parts})
