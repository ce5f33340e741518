"""Phrases that reports share."""

from stickbreak.data.phrases import counted

__all__ = ["counted"]
