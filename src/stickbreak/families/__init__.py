"""What one group looks like."""
