"""Inference for labels that follow a Markov chain."""
