"""Models with a Gaussian prior on latent values: Gaussian processes and linear models."""
