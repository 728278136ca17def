"""Month end: periods, invoices and credit notes.

What always holds:

- A closed month gains no entry, and its digest shows that none has changed.
- Each entry that charges a customer is on exactly one document: a `credit_note` entry on its credit note, and any other
  on the invoice for its customer and the month in which it is booked.
- A credit invoice and its credit notes have no entry. Each has one row of credit instead.
- A closed month has the terms that its plans and its usage give, and the differences for earlier months.
- A document is numbered, given its credit and stored while the ledger is locked, in one transaction, and never changes.
  So numbers have no gaps, and no credit is applied twice.
- A subtotal is the exact sum of its entries, rounded once. Its lines add up to it.
- A credit note never charges, and never takes what a customer was charged, billed in money or taxed below zero.
- A document holds no cost, so a customer may see all of it.
"""
