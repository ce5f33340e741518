"""Message passing on plain arrays."""
