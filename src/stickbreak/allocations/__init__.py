"""How labels depend on each other."""
