"""Framers cut a stream of bytes into whole events, whichever protocol those events belong to."""
