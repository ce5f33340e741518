"""Compiled kernels and the thread pool. Nothing here knows of a model."""
