"""Commands for rerate."""
