"""Sweeps, moves and the run loop."""
