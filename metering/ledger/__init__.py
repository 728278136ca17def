"""The append-only ledger, and the way into it: journal, writer and recovery.

What always holds:

- Entries are written only while the single `books` row is locked, so their ids have no gaps and follow commit order.
- Locks are taken in one order: `books`, then budgets by id.
- Rollups, budget totals and the release of holds commit with the entries that cause them.
- An entry is never changed. A request has one live charge: its latest revision, with every earlier one reversed.
"""
