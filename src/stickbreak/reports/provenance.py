"""What every summary.json says of how it was made."""

from typing import Any

from stickbreak import __version__


def provenance(model: Any, source: str) -> dict[str, Any]:
    return {
        "source": source,
        "model": type(model).__name__,
        "stop_reason": model.stop_reason_,
        "seed": model.random_state,
        "version": __version__,
    }
