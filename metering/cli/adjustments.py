"""Commands for adjustments."""
