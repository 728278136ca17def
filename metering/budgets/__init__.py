"""Budgets, and the admission of requests under budgets, prepaid credit, rate limits and limits on concurrency.

What always holds:

- A budget's total changes in the transaction that writes the entry, so it equals the ledger.
- That transaction also releases the request's hold: an amount is held or spent, never both and never neither.
  So too a request's tokens are either reserved by its hold or counted in the window of `tokens_per_minute`.
- A hold and its entry take their tags and end user from one `Request`, so they count in the same budgets.
- A worker keeps nothing in memory by tag or end user, since callers make those up.
- What is held is always summed from the holds themselves. There is no counter that could drift.
- Locks are taken in one order: the ledger, then the keys and customers, all at once. Admission never locks the ledger.
- No crash frees money that is being spent. Before a request is forwarded, its hold is synced to disk, or lies within a
  bound that is, and that counts as held after a crash: see `unsynced_holds.py`.
- Budgets change only while the ledger is locked, so no writer can miss one.
"""
