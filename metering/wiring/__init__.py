"""Puts the packages together: the whole schema, and a ledger with all of its projections."""
