"""Column schemas and row blocks."""
