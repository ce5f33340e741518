"""Learning batch by batch, in bounded memory."""
