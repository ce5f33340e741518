"""Mixtures whose components are shared by groups of rows."""
