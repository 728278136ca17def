"""Hands invoices and charges to other systems: FOCUS, Xero, QuickBooks and Stripe.

What always holds: whatever is handed over adds up to the invoices' totals, and every step is idempotent.
"""
