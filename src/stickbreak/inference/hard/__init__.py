"""Hard clustering: what mixtures become as the variance of a cluster goes to zero."""
