"""The audit log: who changed what, and when.

What always holds:

- Only the runner of operations writes it, in the transaction that makes the change.
- It is append-only, and its ids have no gaps and are in commit order.
- It holds no secret and no end user's name: all that is stored passes through `redaction.py`.
"""
