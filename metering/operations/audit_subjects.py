"""What the audit log says of each operation: which object it changes, and how to show that before and after."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.accounts import get_customer, get_key
from metering.accounts.tokens import get_token
from metering.accounts.views import key_view, token_view
from metering.audit.log import Fields
from metering.billing.receivables import receivables_of
from metering.billing.seller import seller_of, seller_view
from metering.billing.store import get_invoice
from metering.budgets.budgets import read_budget, standings
from metering.budgets.views import budget_view
from metering.core.errors import NotFound
from metering.core.money import format_nanos
from metering.credits.credits import find_credit
from metering.credits.history import read_standing
from metering.credits.views import credit_view
from metering.integrations.accounting.options import QuickBooksOptions, XeroOptions, remembered
from metering.integrations.tables import stripe_objects
from metering.ledger.posting import Ledger
from metering.pricing import prices
from metering.pricing.catalogue_store import stored_source
from metering.pricing.forms import price_view
from metering.receivables.store import get_payment
from metering.receivables.views import payment_view, receivable_view
from metering.webhooks.endpoints import get_webhook
from metering.webhooks.views import webhook_view

Arguments = Mapping[str, Any]
Read = Callable[[Ledger, sa.Connection, Arguments], object]


def _first_argument_or_new_id(arguments: Arguments, result: Any) -> object:
    first = next(iter(arguments.values()), None)
    return first if isinstance(first, str | int) else getattr(result, "id", None)


class Subject(msgspec.Struct, frozen=True):
    type: str
    id_of: Callable[[Arguments, Any], object] = _first_argument_or_new_id
    """The result is None until the operation has returned."""
    read: Read | None = None
    """Gives `before` and `after`, for an operation that changes one object in one transaction."""
    summary: Callable[[Any], object] = lambda result: result
    """Gives `after` from the result, for any other."""
    omits: tuple[str, ...] = ()
    """Arguments and fields that are left out: they are large, personal, or change by themselves."""
    related: Callable[[Any, Fields], Iterable[tuple[str, object]]] = lambda result, details: ()
    """Further objects in whose history the row belongs, by type and id."""


def subject_of(name: str) -> Subject:
    """An operation that `SUBJECTS` lacks is logged with its result, as a change to what its first word names."""
    return SUBJECTS.get(name) or Subject(name.split()[0].removesuffix("s").replace("-", "_"))


def _no_id(arguments: Arguments, result: Any) -> None:
    return None


def _in_result(field: str) -> Callable[[Arguments, Any], object]:
    return lambda arguments, result: getattr(result, field, None)


def _in_argument(name: str, field: str) -> Callable[[Arguments, Any], object]:
    return lambda arguments, result: getattr(arguments[name], field)


def _grant(ledger: Ledger, connection: sa.Connection, arguments: Arguments) -> object:
    customer = get_customer(connection, arguments["id"])
    if not (grant := find_credit(connection, customer.id, arguments["credit_id"], from_invoice=False)):
        raise NotFound("There is no such grant.")
    return credit_view(grant, read_standing(connection, customer.id), ledger.currency)


def _receivable(ledger: Ledger, connection: sa.Connection, arguments: Arguments) -> object:
    number = get_invoice(connection, arguments["number"]).number
    found = receivables_of(connection, [number]).get(number)
    return receivable_view(found, ledger) if found else {}


def _budget(ledger: Ledger, connection: sa.Connection, arguments: Arguments) -> object:
    (standing,) = standings(connection, [read_budget(connection, arguments["id"])], ledger.zone)
    return budget_view(standing, ledger.currency)


def _stripe_ids(ledger: Ledger, connection: sa.Connection, arguments: Arguments) -> object:
    links = stripe_objects.select().filter_by(kind="customer", our_id=arguments["body"].customer_id)
    return {f"{link.mode}_stripe_id": link.stripe_id for link in connection.execute(links)}


def _options(kind: type[XeroOptions | QuickBooksOptions]) -> Subject:
    return Subject(
        "export_options",
        lambda arguments, result: kind.program,
        lambda ledger, connection, arguments: remembered(connection, kind, ledger.config.accounts),
    )


def _entered(receipt: Any) -> Fields:
    counts = {"accepted": receipt.accepted, "duplicates": receipt.duplicates, "unpriced": receipt.total.unpriced}
    return counts | {"amount": format_nanos(receipt.total.amount_nanos)}


def _booked(booking: Any) -> Fields:
    cost_nanos = sum(entry.cost_nanos or 0 for entry in booking.entries)
    return {"entries": [entry.id for entry in booking.entries], "cost_change": format_nanos(cost_nanos)}


def _corrected(done: Any) -> Fields:
    changes = {"cost_change": done.cost_change_nanos, "amount_change": sum(done.amount_changes.values())}
    return {"requests": done.requests} | {name: format_nanos(nanos) for name, nanos in changes.items()}


def _issued(result: Any, details: Fields) -> Iterable[tuple[str, object]]:
    new = set(details["issued"])
    for invoice in (*result.data, *result.earlier):
        if invoice.number in new:
            yield from (("invoice", invoice.number), ("customer", invoice.customer_id), ("period", invoice.period))


def _documents(result: Any, details: Fields) -> Iterable[tuple[str, object]]:
    return (("invoice", each.number) for each in result.data if getattr(each, "result", "sent") in ("sent", "failed"))


def _payments(result: Any, details: Fields) -> Iterable[tuple[str, object]]:
    for row in (row for row in result.rows if row.result == "new"):
        yield "customer", row.customer_id
        yield from (("payment", id) for id in row.payment_ids)
        yield from (("invoice", number) for number in row.invoices)


def _deleted_budgets(result: Any, details: Fields) -> Iterable[tuple[str, object]]:
    for budget in details.get("deleted_budgets", ()):
        yield "budget", budget["id"]
        yield ("key", budget["key_id"]) if budget["key_id"] else ("customer", budget["customer_id"])


def _prices(result: Any, details: Fields) -> Iterable[tuple[str, object]]:
    yield from (("price", id) for id in (*details.get("withdrew", ()), details.get("replaces")) if id)
    for price in getattr(result, "added", ()):
        named = {"price": price.id, "customer": price.customer_id, "plan": price.plan_id}
        yield from ((kind, id) for kind, id in named.items() if id is not None)


_FIGURES = ("spent", "held", "remaining", "period_start", "resets_at")
_CUSTOMER = Subject("customer", read=lambda ledger, connection, given: get_customer(connection, given["id"]))
_KEY = Subject("key", read=lambda ledger, connection, given: key_view(get_key(connection, given["id"])))
_TOKEN = Subject("token", read=lambda ledger, connection, given: token_view(get_token(connection, given["id"])))
_BUDGET = Subject("budget", read=_budget, omits=_FIGURES)
_WEBHOOK = Subject("webhook", read=lambda ledger, connection, given: webhook_view(get_webhook(connection, given["id"])))
_DELIVERY = Subject("webhook", omits=("payload", "attempts"))
_SELLER = Subject(
    "seller", _no_id, lambda ledger, connection, given: seller_view(ledger, seller_of(ledger, connection))
)
_CATALOGUE = Subject("catalogue", _no_id, lambda ledger, connection, given: stored_source(connection), omits=("data",))
_DOCUMENT = Subject(
    "invoice",
    _in_result("number"),
    omits=("lines", "seller", "buyer"),
    related=lambda document, details: [("period", document.period)],
)
_COMPARED = _in_argument("result", "period")
_FILES = Subject(
    "period",
    _in_argument("body", "period"),
    omits=("files", "search", "requests", "models", "days", "notes"),
    related=lambda view, details: [("period", view.period)],
)
_PRICE = Subject(
    "price",
    read=lambda ledger, connection, given: price_view(prices.get_price(connection, given["id"])),
    omits=("status", "superseded_by"),
)

SUBJECTS = {
    "customers update": _CUSTOMER,
    "keys update": _KEY,
    "keys rotate": _KEY,
    "keys revoke": _KEY,
    "tokens revoke": _TOKEN,
    "sessions end": Subject("session", omits=("address", "browser")),
    "sessions end-all": Subject("session", _in_result("holder")),
    "budgets create": Subject("budget", omits=_FIGURES),
    "budgets update": _BUDGET,
    "budgets delete": _BUDGET,
    "webhooks update": _WEBHOOK,
    "webhooks rotate": _WEBHOOK,
    "webhooks delete": _WEBHOOK,
    "webhooks test": _DELIVERY,
    "webhooks retry": _DELIVERY,
    "seller set": _SELLER,
    "seller remove": _SELLER,
    "export xero-options": _options(XeroOptions),
    "export quickbooks-options": _options(QuickBooksOptions),
    "prices add": Subject("price", omits=_PRICE.omits, related=_prices),
    "prices withdraw": _PRICE,
    "prices import": Subject(
        "price",
        _no_id,
        summary=lambda done: {"added": len(done.added), "unchanged": done.unchanged},
        related=_prices,
    ),
    "catalogue update": _CATALOGUE,
    "catalogue reset": _CATALOGUE,
    "rerate": Subject("entry", _no_id, omits=("unpriced", "why_unchanged", "dry_run")),
    "adjustments create": Subject("entry"),
    "events create": Subject("entry", _no_id, omits=("events",)),
    "events import": Subject("entry", _no_id, summary=_entered),
    "settlements import": Subject("entry", _no_id),
    "end-users forget": Subject("end_user", _no_id, omits=("name",), related=_deleted_budgets),
    "credits add": Subject("credit", _in_result("id")),
    "credits void": Subject("credit", lambda given, result: given["credit_id"], _grant),
    "credits invoice": _DOCUMENT,
    "subscriptions create": Subject("subscription", _in_result("id")),
    "periods close": Subject(
        "period",
        summary=lambda view: {name: getattr(view, name) for name in ("status", "entries", "digest", "overridden")},
    ),
    "invoices issue": Subject("period", summary=lambda result: {"invoices": len(result.data)}, related=_issued),
    "invoices credit": _DOCUMENT,
    "invoices write-off": Subject("invoice", read=_receivable, omits=("days_overdue",)),
    "periods send": Subject("period", omits=("data",), related=_documents),
    "payments reverse": Subject(
        "payment",
        read=lambda ledger, connection, given: payment_view(get_payment(connection, given["id"]), ledger.currency),
    ),
    "payments import": Subject("payment", _no_id, omits=("text", "rows", "columns"), related=_payments),
    "reconcile book": Subject("period", _COMPARED, summary=_booked),
    "reconcile correct": Subject("period", _COMPARED, summary=_corrected),
    "reconcile correct-and-book": Subject(
        "period", _COMPARED, summary=lambda done: {"corrected": _corrected(done[0]), "booked": _booked(done[1])}
    ),
    "reconcile book-files": _FILES,
    "reconcile correct-files": _FILES,
    "reconcile take-back": Subject("period", _in_argument("body", "period")),
    "stripe push": Subject("period", _in_argument("body", "period"), omits=("data",), related=_documents),
    "stripe link": Subject("customer", _in_argument("body", "customer_id"), _stripe_ids),
}
