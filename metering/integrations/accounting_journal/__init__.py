"""The accounting journal: a month's documents, cash, lost credit and provider cost, in double entry.

It has nothing to do with the journal that a worker writes ahead of the database.

What always holds: each transaction balances in whole minor units; its reference is unique across all months; and a
closed month's file is made from append-only rows and `[accounts]` alone, so it is the same whenever it is made.
"""
