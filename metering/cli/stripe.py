"""Commands for stripe."""
