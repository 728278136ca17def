"""Commands for entry."""
