"""Commands for serve."""
