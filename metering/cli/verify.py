"""Commands for verify."""
