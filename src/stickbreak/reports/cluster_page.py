"""The report of `stickbreak cluster`."""

import numpy as np

from stickbreak.reports.cluster_figures import draw_clusters, draw_convergence
from stickbreak.reports.clustering import Clustering
from stickbreak.reports.page import image, render

_MOST_CLUSTERS = 200
_MOST_COLUMNS = 30


def cluster_page(found: Clustering) -> str:
    profiles = found.profiles[:_MOST_CLUSTERS]
    telling = np.max([np.abs(profile.contrasts) for profile in profiles], axis=0)
    shown = np.sort(np.argsort(-telling, kind="stable")[:_MOST_COLUMNS])
    return render(
        "cluster.html",
        found=found,
        model=found.model,
        profiles=profiles,
        shown=[(j, found.columns[found.used[j]]) for j in shown.tolist()],
        doubtful=found.least_certain(12),
        picture=image(lambda axes: draw_clusters(axes, found), 5.2),
        convergence=image(lambda axes: draw_convergence(axes, found.model.trace_), 2.4),
    )
