"""Prepaid credit: lots and refunds, each customer's balance, and how much of an invoice credit pays.

What always holds:

- Rows of credit are only ever added, and only while the ledger is locked.
- A balance changes in the transaction that writes the entry or the credit, so it always equals their sum.
- What remains of each lot, and what has expired, is worked out from those rows and the invoices, and is never stored.
- Nothing that happens after a month is invoiced changes what that month drew on its lots, or what expired in it.
"""
