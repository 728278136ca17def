"""Prepaid credit: purchases, grants and refunds, each customer's balance, and how much of an invoice credit pays.

What always holds:

- Rows of credit are only ever added, and only while the ledger is locked.
- A balance changes in the transaction that writes the entry or the credit, so it always equals their sum.
"""
