"""Commands for set aside."""
