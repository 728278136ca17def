"""Plans, who holds which, and what their terms come to.

What always holds:

- A plan never changes, and subscriptions are only added, in open months and while the ledger is locked.
- So a closed month's terms follow from its usage alone, and can be worked out again at any time.
"""
