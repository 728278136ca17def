"""Commands for demo."""
