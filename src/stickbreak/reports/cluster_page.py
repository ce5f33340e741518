"""The report of `stickbreak cluster`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from stickbreak.reports import cluster_figures as figures
from stickbreak.reports import posterior_figures as posterior
from stickbreak.reports.clustering import Clustering
from stickbreak.reports.page import image, render

_MOST_CLUSTERS = 200
_MOST_COLUMNS = 30


def cluster_page(found: Clustering, reading: Sequence[str] = ()) -> str:
    model, profiles = found.model, found.profiles[:_MOST_CLUSTERS]
    telling = np.max([[abs(trait.contrast) for trait in p.columns] for p in profiles], axis=0)
    shown = np.sort(np.argsort(-telling, kind="stable")[:_MOST_COLUMNS])
    images = {"clusters": image(partial(figures.draw_clusters, found=found), 5.2)}
    if found.pictures is not None:
        lines = -(-len(profiles) // figures.PICTURES_ACROSS)
        images["pictures"] = image(partial(figures.draw_pictures, found=found), 0.2 + lines)
    if hasattr(model, "draws_"):
        images["count"] = image(
            partial(posterior.draw_count, draws=model.draws_["n_clusters"], noun="clusters"), 2.6
        )
        images["chains"] = image(
            partial(posterior.draw_chains, draws=model.trace_, name="log-likelihood"), 2.6
        )
        if found.fitted_here:
            images["together"] = image(partial(posterior.draw_coclustering, model=model), 5.0)
        if numeric := [j for j in np.argsort(-telling) if found.columns[j].kind == "numbers"]:
            images["density"] = image(
                partial(posterior.draw_density, found=found, j=numeric[0]), 3.2
            )
    else:
        images["convergence"] = image(partial(figures.draw_convergence, trace=model.trace_), 2.4)
    return render(
        "cluster.html",
        found=found,
        reading=reading,
        model=model,
        profiles=profiles,
        shown=[(j, found.columns[j]) for j in shown.tolist()],
        doubtful=found.least_certain(12),
        unusual=found.most_unusual(10),
        images=images,
    )
