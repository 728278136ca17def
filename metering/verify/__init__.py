"""Proves that the ledger is whole and that every derived total agrees with its entries.

What always holds: all checks see one snapshot, so a live ledger shows no false difference; nothing is written; and
memory does not grow with the number of entries.
"""
