"""Commands for db."""
