"""The append-only ledger, and the way into it: journal, writer and recovery.

What always holds:

- Entries are written only under the ledger's lock (the one row of `books`), so ids are gapless and in commit order.
- Locks are taken in one order: the ledger's, then those of the keys and customers, all at once.
- Rollups, budget totals and the release of holds commit with the entries that cause them.
- An entry is never changed. A request has one live charge: its latest revision, with every earlier one reversed.
"""
