"""Commands for end users."""
