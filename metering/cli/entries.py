"""Commands for entries."""
