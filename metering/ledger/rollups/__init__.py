"""Sums of entries by day and by hour, kept in the transaction that posts them.

What always holds: every row of every tier equals the sum of the entries that it stands for, in any snapshot, and
every entry is in exactly one row of each tier. Rollups hold nothing that the entries do not.
"""

from metering.ledger.rollups.projection import add

__all__ = ["add"]
