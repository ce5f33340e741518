"""`stickbreak apply`: hands a saved model to the verb that makes its kind."""

from argparse import Namespace
from importlib import import_module

from stickbreak.command.options.apply import OWN_EXAMPLES
from stickbreak.command.options.common import TABLE_EXAMPLES
from stickbreak.estimators.loading import load

# A model's class, or one that it derives from, and the module whose `apply` takes it.
_VERBS = {
    "Mixture": "cluster",
    "DPMeans": "cluster_hard",
    "HDPMeans": "cluster_hard",
    "BPMeans": "features",
    "IndianBuffetFactorization": "features",
    "GroupedMixture": "cluster_grouped",
    "TopicModel": "topics",
    "SequenceModel": "segment",
    "Supervised": "regress",
}


def run(arguments: Namespace) -> None:
    path = arguments.model / "model.npz" if arguments.model.is_dir() else arguments.model
    model = load(path)
    verbs = [_VERBS[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _VERBS]
    if not verbs:
        raise ValueError(f"apply does not take a {type(model).__name__}: open it with sb.load")
    if getattr(model, "sound_rate_", None):
        verbs = ["diarize"]
    if arguments.impute and verbs[0] != "cluster":
        raise ValueError(f"--impute is for mixtures, and does nothing for a {type(model).__name__}")
    own_example = None if arguments.example in TABLE_EXAMPLES else arguments.example
    if arguments.example and OWN_EXAMPLES.get(verbs[0]) != own_example:
        raise ValueError(f"the {arguments.example} example is not for a {type(model).__name__}")
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=arguments.jobs)
    import_module(f"stickbreak.command.{verbs[0]}").apply(model, arguments, path)
