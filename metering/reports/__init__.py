"""Queries of the ledger: lists of entries, sums of them, and exports.

What always holds:

- A report is read in one snapshot and equals the plain sum of the entries that its filters select. Rollups only
  make it quicker.
- Nothing here decides who may see what. The caller narrows the filters and says whether costs are shown.
- Work is done in short statements and small pieces, and no transaction stays open while a client reads, so a report
  can share a process with live streams.
"""
