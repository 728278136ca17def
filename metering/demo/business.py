"""The made-up customers, with their keys, prices, plans, credit, payments and budgets."""

import math

import msgspec

from metering.accounts.access import OPERATOR
from metering.accounts.customers import DEFAULT_CUSTOMER, Customer, CustomerChange, create_customer, update_customer
from metering.accounts.keys import Key, NewKey, create_key
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.billing.seller import SellerChange
from metering.budgets.budgets import Period
from metering.core.money import NANOS, format_nanos
from metering.core.times import DAY_MS, format_time, month_of, now_ms, to_datetime
from metering.ledger.adjustments import Adjustment, post_adjustments
from metering.ledger.posting import Ledger
from metering.operations.budgets import BudgetChange, NewBudget, create_budget, update_budget
from metering.operations.credits import NewCredit, add_credit
from metering.operations.invoices import NewCreditNote, create_credit_note
from metering.operations.payments import NewPayment, add_payment
from metering.operations.plans import NewPlan, create_plan
from metering.operations.runner import Actor
from metering.operations.subscriptions import NewSubscription, create_subscription
from metering.plans.views import Tier
from metering.pricing.forms import PriceForm
from metering.pricing.prices import add_price

UNPRICED_MODEL = "example-finetune-v2"
PREPAID = "demo-labs"
ACTOR = Actor(OPERATOR, "cli")
SELLER = SellerChange(
    name="Example AI Services Inc.",
    address="1 Example Street\nExample City, EX 00000",
    country="US",
    tax_id="00-0000000",
    email="billing@example.com",
    payment_details="Made-up demo data. Do not pay.",
)


class Workload(msgspec.Struct, frozen=True):
    """A key, and what a weekday's traffic on it is like."""

    customer_id: str
    name: str
    team: str
    models: dict[str, int]
    """With the weight of each."""
    requests: int
    prompt_tokens: int
    output_tokens: int
    cached_share: float = 0
    end_users: int = 0
    is_batch: bool = False
    gpu_seconds: int = 0


WORKLOADS = (
    Workload(
        "example-corp", "Coding agent", "platform", {"claude-sonnet-4-5": 8, "gpt-5": 2}, 40, 95_000, 6000, 0.7, 14
    ),
    Workload(
        "example-corp", "Support chat", "support", {"gpt-5-mini": 3, "claude-haiku-4-5": 2}, 24, 24_000, 1100, 0.6, 40
    ),
    Workload("sample-retail", "Shop assistant", "web", {"gpt-4.1": 3, "gpt-5-mini": 1}, 28, 60_000, 2200, 0.5, 60),
    Workload("sample-retail", "Nightly catalogue", "data", {"gpt-5-mini": 1}, 1, 5_000_000, 700_000, is_batch=True),
    Workload(
        "placeholder-law", "Contract review", "legal", {"claude-sonnet-4-5": 1, "gpt-5": 2}, 14, 120_000, 9000, 0.2, 8
    ),
    Workload(PREPAID, "Research notebooks", "research", {"gpt-5": 3, "claude-haiku-4-5": 2}, 18, 50_000, 8000, 0.3, 5),
    Workload(DEFAULT_CUSTOMER, "Evaluations", "quality", {"claude-haiku-4-5": 2, "gpt-4.1": 1}, 8, 40_000, 3000),
    Workload(
        "sample-retail", "Photo rendering", "data", {"example-renderer": 1}, 1, 0, 0, is_batch=True, gpu_seconds=240
    ),
)

_CUSTOMERS = (
    Customer(
        id="example-corp",
        name="Example Corp",
        address="100 Example Avenue\nExample City, EX 00000",
        country="US",
        email="billing@example.com",
        tax_percent="8.5",
    ),
    Customer(
        id="sample-retail",
        name="Sample Retail GmbH",
        address="Musterstraße 1\n00000 Musterstadt",
        country="DE",
        email="invoices@example.org",
        tax_id="DE000000000",
        tax_note="Reverse charge",
        payment_days=14,
    ),
    Customer(
        id="placeholder-law",
        name="Placeholder Law LLP",
        address="1 Placeholder Row\nExampleton",
        country="GB",
        email="accounts@law.example",
        tax_percent="20",
        payment_days=14,
    ),
    Customer(
        id=PREPAID,
        name="Demo Labs",
        address="7 Demo Lane\nExampleton",
        country="US",
        email="accounts@example.net",
        prepaid=True,
    ),
)

_PRICES = (
    PriceForm(side="sell", model="*", markup_percent="30"),
    PriceForm(side="sell", model="*", customer_id="example-corp", markup_percent="22"),
    PriceForm(side="sell", model="*", customer_id=DEFAULT_CUSTOMER, markup_percent="0"),
    PriceForm(side="sell", model="gpt-4.1", customer_id="sample-retail", input="2.8", output="11", cache_read="0.7"),
    PriceForm(model="example-renderer", units={"gpu_seconds": "0.004"}),
)


_PLAN = NewPlan(
    id="growth", name="Growth", fee="99", included="50", minimum="100", discounts=(Tier("100", "5"), Tier("500", "10"))
)


def _days_after(at_ms: int, days: int) -> str:
    return to_datetime(at_ms + days * DAY_MS).date().isoformat()


def open_accounts(ledger: Ledger, at_ms: int) -> list[tuple[Workload, Key, str]]:
    """Each workload with its key and the key's secret."""
    since = format_time(at_ms)
    ourselves = CustomerChange(name="Internal use", address=SELLER.address, country="US", email="finance@example.com")
    with ledger.db.write() as connection:
        update_customer(connection, DEFAULT_CUSTOMER, ourselves)
        for customer in _CUSTOMERS:
            create_customer(connection, customer)
        for price in _PRICES:
            add_price(connection, ledger.currency, ledger.zone, msgspec.structs.replace(price, effective_from=since))
    create_plan.run(ledger, ACTOR, _PLAN)
    starts_on = to_datetime(at_ms, ledger.zone).date().isoformat()
    create_subscription.run(ledger, ACTOR, "example-corp", NewSubscription(plan_id=_PLAN.id, starts_on=starts_on))
    for credit in (
        NewCredit(kind="grant", amount="25", reason="Trial credit", booked_at=since, expires_at=_days_after(at_ms, 7)),
        NewCredit(kind="purchase", amount="300", reason="Order 1001", booked_at=since),
        NewCredit(kind="grant", amount="200", reason="Conference voucher", expires_at=_days_after(now_ms(), 5)),
    ):
        add_credit.run(ledger, ACTOR, PREPAID, credit)
    with ledger.db.write() as connection:
        return [
            (
                each,
                *create_key(connection, NewKey(name=each.name, customer_id=each.customer_id, tags={"team": each.team})),
            )
            for each in WORKLOADS
        ]


def end_first_month(ledger: Ledger, first_ms: int, second_ms: int) -> None:
    """Invoices the first month, and leaves the second, with a fee and some goodwill in it, for the user to close.

    Every invoice is paid but one, which is overdue by now.
    """
    month, at_ms = month_of(first_ms, ledger.zone), second_ms + 10 * DAY_MS
    close_period(ledger, month)
    for invoice in issue_invoices(ledger, month, at_ms=second_ms + DAY_MS):
        if invoice.customer_id == "placeholder-law":
            note = NewCreditNote("2", "Answers cut short during an outage")
            create_credit_note.run(ledger, ACTOR, invoice.number, note)
        elif invoice.total_nanos:
            payment = NewPayment(
                customer_id=invoice.customer_id,
                amount=format_nanos(invoice.total_nanos),
                received_on=_days_after(at_ms, 0),
                reference=f"Transfer for {invoice.number}",
                invoice=invoice.number,
            )
            add_payment.run(ledger, ACTOR, payment)
    fee = Adjustment(customer_id="example-corp", amount_nanos=10 * NANOS, reason="Priority support", category="fee")
    gift = Adjustment(customer_id="sample-retail", amount_nanos=-2 * NANOS, reason="Slow answers", category="goodwill")
    with ledger.transaction() as txn:
        post_adjustments(txn, [msgspec.structs.replace(each, booked_at_ms=at_ms) for each in (fee, gift)])


def set_budgets(ledger: Ledger, keys: dict[str, Key]) -> None:
    """Each limit is fitted to what has been spent, so that one is nearly reached on whichever day the demo runs."""
    wanted: list[tuple[str, str | None, str | None, Period, bool, int]] = [
        ("Agent pilot", keys["Coding agent"].id, None, "total", True, 92),
        ("Monthly forecast", None, "sample-retail", "month", False, 61),
        ("Evaluation runs", keys["Evaluations"].id, None, "month", True, 35),
    ]
    for name, key_id, customer_id, period, hard, percent in wanted:
        new = NewBudget(name=name, key_id=key_id, customer_id=customer_id, limit="10000", period=period, hard=hard)
        budget = create_budget.run(ledger, ACTOR, new).result
        limit = max(10, math.ceil(float(budget.spent) * 10 / percent) * 10)
        update_budget.run(ledger, ACTOR, budget.id, BudgetChange(limit=str(limit), alert_percents=(80, 100)))
