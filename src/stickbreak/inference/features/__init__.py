"""Latent features: each row is a sum of some of them."""
