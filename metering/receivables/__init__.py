"""What customers owe on their invoices: payments, refunds, reversals, write-offs, aging and suspension.

What always holds: each customer has one append-only sequence of events, written under the ledger's lock, and all else
follows from it by the rules of `allocation`. The amounts due less `unapplied` equal the tracked documents' totals, less
payments, plus refunds, less what stays written off, where a reversed payment or refund does not count. No money is
unapplied while anything is due. An invoice with no event is untracked.
"""
