"""Commands for usage."""
