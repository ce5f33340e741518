"""`stickbreak topics`, and `apply` for its models."""

from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

import stickbreak as sb
from stickbreak.cli.options import common_settings, steered
from stickbreak.cli.reading import is_large, reading_options
from stickbreak.cli.running import Result, keep, listing, log, produce
from stickbreak.data.sentences import DEFAULT
from stickbreak.io import corpora, texts, words
from stickbreak.io.outputs import write_table
from stickbreak.io.typed import holds_parquet
from stickbreak.numerics.checks import generator, whole
from stickbreak.persistence.archive import drafts_for
from stickbreak.reports.observed import of_texts
from stickbreak.reports.topic_groups import Grouping
from stickbreak.reports.topics import Topics

FILES = ["report.html", "summary.json", "documents.csv", "topics.csv", "model.npz"]
_LISTED = 12

# From some documents to what a model makes of them.
Judge = Callable[[texts.Documents], Topics]


def run(arguments: Namespace) -> None:
    model, least = _model(arguments), arguments.min_documents
    least = None if least is None else whole("--min-documents", least)
    stop_words = _stop_words(arguments.stop_words)

    def fit(documents: texts.Documents) -> Topics:
        log.info("counting words")
        counts, vocabulary, notes, phrases = texts.count_words(documents, stop_words, least)
        if counts.shape[0] < 2:
            raise ValueError(f"{documents.source} is one document, and topics need several")
        model._phrases, vectors = phrases, _vectors(model, documents, arguments)
        if vectors is None:
            model.fit(counts, vocabulary=vocabulary)
        else:
            worded = vectors.any(axis=1)
            mixture = sb.DirichletProcessMixture(**common_settings(arguments)).fit(vectors[worded])
            given = {"vectors": vectors[worded], "clusters": mixture, "vocabulary": vocabulary}
            model.fit(counts[worded], **given)
        return Topics(
            keep(steered(keep(model), arguments)), counts, documents, True, notes, vectors
        )

    _topics(arguments, fit)


def apply(arguments: Namespace, model: Any) -> None:
    if arguments.encoder and not isinstance(model, sb.EmbeddedTopicModel):
        raise ValueError("--encoder is for models from topics --embed")
    _topics(arguments, lambda documents: judged(model, documents, arguments, strict=True))


def _model(arguments: Namespace) -> Any:
    tree, effort = (
        arguments.tree or arguments.depth is not None,
        whole("--effort", arguments.effort),
    )
    if tree and (arguments.count is not None or arguments.split is not None):
        raise ValueError("--count and --split do not go with --tree")
    if arguments.embed or arguments.encoder:
        if tree or effort > 1:
            raise ValueError("--tree, --depth and --effort do not go with --embed")
        encoder = arguments.encoder or DEFAULT
        encoder = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
        return sb.EmbeddedTopicModel(encoder=encoder, **common_settings(arguments))
    model = sb.NestedCRPTopicModel() if tree else sb.HDPTopicModel()
    if (depth := arguments.depth) is not None:
        model.set_params(depth=int(depth) if depth.isdecimal() else depth)
    sweeps = {"n_warmup": effort * model.n_warmup, "n_draws": effort * model.n_draws}
    return model.set_params(**sweeps, **common_settings(arguments))


def _stop_words(given: str | Path) -> Collection[str] | None:
    if isinstance(given, Path):
        return {word.lower() for word in texts.read_words(given)}
    known = {"auto": None, "english": words.ENGLISH, "none": ()}
    return known[given] if given in known else words.stop_words_of(given.split(","))


def _vectors(model: Any, documents: texts.Documents, arguments: Namespace) -> Any:
    """If the model takes them. A text with no letter gets zeros."""
    if not isinstance(model, sb.EmbeddedTopicModel):
        return None
    if documents.texts is None:
        raise ValueError(f"{documents.source} holds counts, but only texts can be embedded")
    log.info("embedding")
    plain, encoder = words.without_markup(documents.texts), arguments.encoder or model.encoder
    try:
        vectors = sb.embed(plain, encoder or DEFAULT, n_jobs=arguments.jobs)
    except (ImportError, OSError) as error:
        message = str(error).replace('embed(texts, model="the/folder")', "--encoder the/folder")
        raise ValueError(message) from error
    return vectors * pl.Series(plain, dtype=pl.String).str.contains(r"\pL").to_numpy()[:, None]


def judged(model: Any, documents: texts.Documents, arguments: Namespace, strict: bool) -> Topics:
    """If `strict`, documents of which the model can make nothing are refused."""
    counts = texts.count_known(documents, model.vocabulary_, model._phrases)
    vectors = _vectors(model, documents, arguments)
    found = Topics(model, counts, documents, False, vectors=vectors)
    if strict and not found.worded.any():
        raise ValueError(f"{documents.source} has no word that the model knows")
    return found


def of_matrix(model: Any, X: Any, given: list[str] | None, source: str) -> Topics:
    """For counts, or the vectors of an embedded model, with their texts if those are `given`."""
    if given is not None and len(given) != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but there are {len(given)} texts")
    if not isinstance(model, sb.EmbeddedTopicModel):
        counts, vectors = sparse.csr_array(X), None
    elif given is None:
        raise ValueError("the report of an embedded model needs the texts: give texts= too")
    else:
        counts = texts.count_known(
            texts.Documents(source, given), model.vocabulary_, model._phrases
        )
        vectors = np.asarray(X)
    documents = texts.Documents(
        source, given, counts=counts, words=list(map(str, model.vocabulary_))
    )
    return Topics(model, counts, documents, False, vectors=vectors)


def _topics(arguments: Namespace, judge: Judge) -> None:
    files = FILES + ["groups.csv"] * bool(arguments.by)
    if arguments.date_format and not arguments.by:
        raise ValueError("--date-format needs --by")

    def work(stack: ExitStack) -> Result:
        blocks = _blocks(arguments)
        documents, total = _read(arguments, blocks)
        grouping = (
            None
            if documents.groups is None
            else Grouping.of(documents.groups, arguments.date_format)
        )
        found, rows = replace(judge(documents), grouping=grouping), None
        if blocks:
            draft = stack.enter_context(drafts_for(arguments.out / "documents.csv")) / "rows.csv"
            found, rows = _labelled(found, blocks(), total, draft, arguments), draft.replace
        log.info("writing the report")
        summary = found.summary() | {"read": documents.notes}
        tables = rows or documents.origins.joined(found.per_document()), found.per_topic()
        groups = [found.by_group.table()] if found.by_group else []
        return Result(
            [found.page(), summary, *tables, found.model, *groups],
            _lines(found),
            observed=of_texts(found, arguments.column),
        )

    produce(arguments, files, work)


def _reading(arguments: Namespace) -> texts.Reading:
    given = arguments.format, arguments.column, arguments.vocabulary
    return texts.Reading(*given, reading_options(arguments), arguments.by)


def _blocks(arguments: Namespace) -> Callable[[], Iterator[texts.Documents]] | None:
    """What reads the files a block at a time, if they are large."""
    paths = arguments.files
    if any(path.is_dir() for path in paths):
        paths = paths if holds_parquet(paths[0]) else list(texts.files_of(paths)[0])
    if arguments.example or not is_large(paths, texts.bytes_in):
        return None
    return lambda: corpora.blocks_of(arguments.files, _reading(arguments))


def _read(arguments: Namespace, blocks: Any) -> tuple[texts.Documents, int]:
    """The documents, or a sample of their `blocks`, and how many there are."""
    if blocks:
        log.info("reading")
        return corpora.sample_of(blocks(), generator(arguments.seed))
    if not arguments.example:
        documents = texts.read_documents(arguments.files, *vars(_reading(arguments)).values())
    elif arguments.by:
        raise ValueError("--by needs a table or folders, and the example has neither")
    else:
        documents = texts.python_reference()
    return documents, len(documents)


def _labelled(
    found: Topics, blocks: Iterator[texts.Documents], total: int, path: Path, arguments: Namespace
) -> Topics:
    """Write every document's row. `found` is of a sample, and gains the totals of them all."""
    totals, done = None, 0
    with path.open("wb") as file:
        for block in blocks:
            log.info("labelling: %s of %s documents", f"{done:,}", f"{total:,}")
            own = replace(judged(found.model, block, arguments, False), grouping=found.grouping)
            rows = block.origins.joined(own.per_document())
            write_table(rows.with_columns(pl.col("row") + done), file)
            totals, done = own.totals if totals is None else totals + own.totals, done + len(block)
    return replace(found, of_all=totals)


def _lines(found: Topics) -> list[str]:
    rows = [
        f"  {k:7} {found.shares[k]:7.1%}  {' '.join(found.words[k][:8])}" for k in found.by_size
    ]
    shares = listing(["    topic   share  words"], rows, _LISTED)
    return [found.headline(), *found.remarks(), *shares, *found.advice()]
