"""`stickbreak apply`: hands a saved model to the verb that makes its kind."""

from argparse import Namespace
from importlib import import_module
from typing import Any

from stickbreak.base.estimator import load
from stickbreak.cli.options import flag, steered
from stickbreak.cli.options.shared import LEVEL, MIXED_EXAMPLES, OWN_EXAMPLES, TABLE_EXAMPLES

# A package of `models`, the verb for its models, and an attribute of those that the verb takes.
_VERBS = {
    "mixture": ("cluster", "n_clusters_"),
    "grouped": ("cluster", "n_clusters_"),
    "dpmeans": ("cluster", "n_clusters_"),
    "networks": ("communities", "n_clusters_"),
    "features": ("features", "inverse_transform"),
    "topics": ("topics", "n_topics_"),
    "sequences": ("segment", "n_states_"),
    "regression": ("regress", "kinds_"),
}
# Each option that only some models take: what they are called, and their packages.
_OPTIONS = {
    ("decimal",): ("tables of numbers", _VERBS.keys() - {"topics"}),
    ("header", "sheet"): ("tables", {*_VERBS}),
    ("date_format",): (
        "models from segment, regress and topics",
        {"sequences", "regression", "topics"},
    ),
    ("impute",): ("mixtures", {"mixture"}),
    ("describe", "with_input"): ("models from cluster", {"mixture", "grouped", "dpmeans"}),
    ("count", "split"): (
        "models with a tree of groups",
        {"mixture", "networks", "topics", "sequences"},
    ),
    ("ends", "weight"): ("models from communities", {"networks"}),
    ("level",): ("models from regress and segment", {"regression", "sequences"}),
    ("sequence", "time", "forecast"): ("models from segment", {"sequences"}),
    ("format", "column", "vocabulary", "by", "encoder"): ("models from topics", {"topics"}),
}


def run(arguments: Namespace) -> None:
    if (folder := arguments.model).is_dir():
        arguments.model = folder / "model.npz"
        if not arguments.model.exists():
            raise ValueError(
                f"{folder} holds no model.npz. Every verb but infer and apply writes one"
            )
    model = load(arguments.model)
    package, name = package_of(model), type(model).__name__
    if (verb := verb_for(model)) is None:
        raise ValueError(f"apply does not take a {name}: open it with sb.load")
    verb = "diarize" if getattr(model, "sound_rate_", None) else verb
    media = verb == "diarize" or getattr(model, "image_shape_", None) is not None
    unset = {"impute": False, "with_input": False, "level": LEVEL}
    for options, (takers, packages) in _OPTIONS.items():
        given = [option for option in options if getattr(arguments, option) != unset.get(option)]
        if given and (media or package not in packages):
            raise ValueError(f"{flag(given[0])} is for {takers}, and does nothing for this {name}")
    if not hasattr(model, "cut") and (arguments.count, arguments.split) != (None, None):
        raise ValueError(f"--count and --split do nothing for this {name}: it has no tree")
    for option in "speaker_model", "detector":
        if getattr(arguments, option) is not None and verb != "diarize":
            raise ValueError(f"{flag(option)} is for models from diarize, not for this {name}")
    own_example = (
        None if arguments.example in TABLE_EXAMPLES + MIXED_EXAMPLES else arguments.example
    )
    if arguments.example and OWN_EXAMPLES.get(verb) != own_example:
        raise ValueError(f"the {arguments.example} example is not for a {name}")
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=arguments.jobs)
    import_module(f"stickbreak.cli.{verb}").apply(arguments, steered(model, arguments))


def verb_for(model: Any) -> str | None:
    """The verb that makes models of this kind."""
    verb, mark = _VERBS.get(package_of(model) or "", (None, ""))
    return verb if hasattr(model, mark) else None


def package_of(model: Any) -> str | None:
    """The package of `models` that holds the model's class, or the nearest that it derives from."""
    paths = (kind.__module__.split(".") for kind in type(model).__mro__)
    return next((path[2] for path in paths if path[:2] == ["stickbreak", "models"]), None)
