"""Hands invoices and charges on: as an accounting journal, by mail, and to FOCUS, Xero, QuickBooks and Stripe.

What always holds: whatever is handed over agrees with the documents' totals. Each package says what else does.
"""
