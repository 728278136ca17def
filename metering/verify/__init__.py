"""Checks that the ledger is complete and that every derived total agrees with its entries.

What always holds: all checks see one snapshot, so concurrent writes cause no false alarm; nothing is written; and
memory does not grow with the number of entries.
"""
