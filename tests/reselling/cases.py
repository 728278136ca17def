"""The cases that histories must reach, so that a comparison cannot pass for want of anything to compare."""

from itertools import pairwise

from tests.reselling.model.calendar import NEVER, month_of
from tests.reselling.model.terms import TERMS, shares


def cases(books):
    """How often each has come about, in the books as they stand."""
    invoices, notes = books.of_usage("invoice"), books.of_usage("credit_note")
    lots, (purse, _) = books.lots.values(), books.walk(month_of(books.now))
    days = [day for day, _ in books.subscriptions]
    changes = [(old, new) for lot in lots for (_, old), (_, new) in pairwise(lot.statuses)]
    recoveries = [name for debt in books.owed.debts.values() for name, amount in debt.recovered_by.items() if amount]
    found = {
        "late usage": [min(each.charged) > month_of(each.at) for each in books.requests],
        "a correction of a closed month": [len(each.charged) > 1 for each in books.requests],
        "two plans in a month": [len(shares(books.subscriptions, each.month)) > 1 for each in invoices],
        "two subscriptions on a day": [days.count(day) > 1 for day in days],
        "a plan that was ended": [old and not new for (_, old), (_, new) in pairwise(books.subscriptions)],
        "a difference in terms": [month < each.month for each in invoices for month, _ in each.terms],
        "an invoice paid by credit and money": [each.credit > 0 and each.money > 0 for each in invoices],
        "an invoice paid by grants and bought credit": [each.credit > each.grants > 0 for each in invoices],
        "an invoice that gives back": [each.credit < 0 or each.money < 0 for each in invoices],
        "a note that returns money": [each.money for each in notes],
        "a note that returns credit": [each.credit for each in notes],
        "a note that returns a fee": [each.fee for each in notes],
        "a note on a credit invoice": [lot for _, _, lot in books.refunds],
        "a refund of credit": [not lot for _, _, lot in books.refunds],
        "a grant that expired partly used": [0 < purse.expired[lot] < lot.amount for lot in lots if lot.is_grant],
        "bought credit that expired": [purse.expired[lot] for lot in lots if not lot.is_grant],
        "a void": [purse.expired[lot] for lot in lots if lot.voided_at < NEVER],
        "a lot that is written off": [purse.left[lot] for lot in lots if lot.status(NEVER) == "written_off"],
        "a lot that is no longer paid": [change == ("paid", "unpaid") for change in changes],
        "a write-off that was undone": recoveries,
        "a write-off that was restored": [name not in books.owed.spare for name in recoveries],
        "an overdue invoice": [books.status(number) == "overdue" for number in books.documents],
        "unapplied money": [books.owed.unapplied > 0],
        "a refund of money that was reversed": [books.owed.unapplied < 0],
        "several months closed and not invoiced": [books.open - books.uninvoiced > 1],
        **{term: [(each.month, term) in each.terms for each in invoices] for term in TERMS},
    }
    return {name: sum(map(bool, each)) for name, each in found.items()}
