"""Moves an invoiced month's entries to a Parquet file, and back.

What always holds:

- No entry is removed before the file is on disk, has been read back, and equals the database in every column.
- Entries go and return in batches under the ledger's lock, each with the count in `archives`. So either can be killed
  at any moment, and run again.
- Rollups and every other projection are left as they are, so totals do not change.
- An entry that later billing reads stays in the database as well: see `kept.py`.
"""
