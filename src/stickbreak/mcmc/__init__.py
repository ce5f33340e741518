"""Metropolis and slice steps on any log density, and their adaptation."""
