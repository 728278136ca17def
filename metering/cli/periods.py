"""Commands for periods."""
