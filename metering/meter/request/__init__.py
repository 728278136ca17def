"""Reads a request's body: its model, its maximums, and where its fields are."""
