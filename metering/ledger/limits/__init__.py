"""Budgets, prepaid credit, holds, and limits on a key's rate and concurrency.

What always holds:

- A budget's total and a customer's balance change in the transaction that writes the entry, so they equal the ledger.
- That transaction also releases the request's hold: an amount is held or spent, never both and never neither.
- What is held is always summed from the holds themselves. There is no counter that could drift.
- Locks are taken in one order: the books, then the keys and customers, all at once. Admission never takes the books.
- Budgets and credit change only under the books, so no writer can miss one.
"""
