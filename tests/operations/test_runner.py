import pytest

from metering.accounts.access import WRITERS, Principal
from metering.accounts.customers import Customer, create_customer, list_customers
from metering.core.errors import Forbidden, Invalid
from metering.operations import customers, invoices
from metering.operations.runner import Actor, Operation, all_operations
from tests.support.business import seed
from tests.support.changes import run
from tests.support.databases import sqlite_only
from tests.support.limits import at_once


def customer_ids(ledger):
    with ledger.db.read() as connection:
        return [customer.id for customer in list_customers(connection)]


@sqlite_only
def test_access_is_checked_before_anything_else_whichever_front_end_asks(ledger):
    reader = Actor(Principal(role="reader"), "dashboard")
    open_to_readers = [operation.name for operation in all_operations() if operation.audience not in WRITERS]
    assert open_to_readers == ["reconcile compare"]
    for operation in all_operations():
        if operation.name not in open_to_readers:
            with pytest.raises(Forbidden, match="admin"):
                operation.run(ledger, reader)


def test_an_operation_that_fails_leaves_nothing_behind(ledger):
    committed = []

    def create_two(context, second: str) -> None:
        context.after_commit(lambda: committed.append(customer_ids(ledger)))
        create_customer(context.connection, Customer(id="first"))
        create_customer(context.txn.connection, Customer(id=second))

    operation = Operation(create_two, "customers create-two")
    with pytest.raises(Invalid):
        run(ledger, operation, "a/b")
    assert (customer_ids(ledger), committed) == (["default"], [])
    run(ledger, operation, "second")
    assert committed == [["default", "first", "second"]]


def test_of_calls_that_race_under_one_id_one_makes_the_change_and_the_rest_replay_it(ledger):
    outcomes = at_once(6, lambda _: run(ledger, customers.create_customer, Customer(id="acme")))
    assert sorted(outcome.is_replay for outcome in outcomes) == [False] + [True] * 5
    assert {outcome.result for outcome in outcomes} == {Customer(id="acme", name="acme")}


def test_a_race_to_credit_a_whole_invoice_is_a_replay_and_not_too_large(api):
    number, note = seed(api)["acme"].invoice, invoices.NewCreditNote("4", "Outage", "note-1")
    outcomes = at_once(4, lambda _: run(api.ledger, invoices.create_credit_note, number, note))
    assert sorted(outcome.is_replay for outcome in outcomes) == [False, True, True, True]
