"""Budgets, and the admission of requests under budgets, prepaid credit, rate limits and limits on concurrency.

What always holds:

- A budget's total changes in the transaction that writes the entry, so it equals the ledger.
- That transaction also releases the request's hold: an amount is held or spent, never both and never neither.
- What is held is always summed from the holds themselves. There is no counter that could drift.
- Locks are taken in one order: the ledger, then the keys and customers, all at once. Admission never locks the ledger.
- Budgets change only while the ledger is locked, so no writer can miss one.
"""
