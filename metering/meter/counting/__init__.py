"""Counts tokens where the upstream has not reported them."""
