"""The `stickbreak` command."""
