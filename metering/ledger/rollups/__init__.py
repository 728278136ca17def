"""Sums of entries by day and by hour, kept in the transaction that posts them.

What always holds: every row of every tier equals the sum of the entries that it stands for, in any snapshot, and
every entry is in exactly one row of each tier. The same goes for each named unit of an entry, in the
tiers of units. Rollups hold nothing that the entries do not.
"""

from metering.ledger.rollups.projection import PROJECTION, add

__all__ = ["PROJECTION", "add"]
