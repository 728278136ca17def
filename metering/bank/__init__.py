"""Turns a bank's CSV file into payments.

Reading a file (`statement`) and deciding what becomes of each row (`matching`) are pure. A payment's id follows from
what its row says and not from the row's place or spelling, so no export of the same transfer adds it again. An import
records all its payments in one transaction, under the ledger's lock, or none.
"""
