"""Phrases that reports share. Apart from `page`, so that text alone loads no plotting library."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
