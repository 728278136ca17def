"""Commands for accounting."""
