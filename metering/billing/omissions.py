"""What documents will lack, listed while there is still time to supply it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple

from metering.accounts.tables import customers
from metering.billing.corrections import Months
from metering.billing.documents import Buyer, Invoice, Tax
from metering.billing.lines import adjustments_between, customers_of, requests_between
from metering.billing.pdf import code_points, misprints, printed
from metering.billing.remainders import corrected_customers, excess_credits
from metering.billing.seller import seller_of
from metering.billing.store import invoiced_customers
from metering.billing.tables import invoices
from metering.billing.terms import draft_terms
from metering.billing.ubl.obstacles import Obstacle, expects_xml, in_details
from metering.billing.ubl.vat import names_reverse_charge
from metering.billing.wording import money
from metering.core.config import Seller
from metering.core.currency import minor_digits
from metering.core.errors import Invalid
from metering.core.text import quoted_names
from metering.core.times import month_bounds
from metering.db import exact_sum
from metering.ledger.posting import Ledger
from metering.ledger.rollups.tables import model_days, total_days
from metering.ledger.tables import entries
from metering.plans.tables import plans

_MOST_NAMED = 5

Code = Literal[
    "seller",
    "seller_address",
    "seller_tax_id",
    "payment_details",
    "buyer_name",
    "buyer_address",
    "buyer_tax_id",
    "tax_note",
    "characters",
    "shaping",
    "fonts",
    "credited_twice",
    "xml_seller",
    "xml_buyer",
    "xml_decimals",
]


class Omission(msgspec.Struct, frozen=True):
    """One thing that is lacking, however many documents lack it."""

    code: Code
    problem: str
    remedy: str
    customer_ids: tuple[str, ...]
    """Every customer whose document it concerns."""

    @property
    def is_of_seller(self) -> bool:
        return self.code in ("seller", "seller_address", "seller_tax_id", "payment_details", "xml_seller")

    @property
    def is_of_fonts(self) -> bool:
        """Only these can still be put right once a document is issued."""
        return self.code in ("characters", "shaping", "fonts")


class _Particulars(msgspec.Struct, frozen=True, kw_only=True):
    """As much of a document as shows what it lacks."""

    customer_id: str
    period: str
    seller: Seller | None
    buyer: Buyer
    taxes: tuple[Tax, ...]
    asks_for_money: bool
    descriptions: tuple[str, ...]

    @property
    def is_taxed(self) -> bool:
        return any(tax.percent for tax in self.taxes)

    @property
    def tax_note(self) -> str | None:
        return self.taxes[0].note

    @property
    def is_reverse_charge(self) -> bool:
        return not self.is_taxed and names_reverse_charge(self.tax_note)

    @property
    def texts(self) -> list[str]:
        parties = (*astuple(self.buyer), *(astuple(self.seller) if self.seller else ()))
        return list(filter(None, (self.customer_id, self.tax_note, *self.descriptions, *parties)))


# In a problem, {customers} is a few of their ids.
_CHECKS: tuple[tuple[Code, Callable[[_Particulars], object], str, str], ...] = (
    (
        "seller",
        lambda it: not it.seller,
        'No seller is set, so each document is a "Statement": it is no invoice, and names nobody to pay.',
        "Set the seller's name and address.",
    ),
    (
        "seller_address",
        lambda it: it.seller and not it.seller.address.strip(),
        "The seller has no address.",
        "Add it to the seller's details.",
    ),
    (
        "seller_tax_id",
        lambda it: (it.is_taxed or it.is_reverse_charge) and not (it.seller and it.seller.tax_id),
        "Tax or a reverse charge applies to {customers}, but no seller's tax id is set.",
        "Add it to the seller's details. Without it a customer may be unable to reclaim the tax.",
    ),
    (
        "payment_details",
        lambda it: it.seller and it.asks_for_money and not it.seller.payment_details,
        "The invoices ask for payment, but do not say how to pay.",
        "Add payment details, such as a bank account, to the seller's details.",
    ),
    (
        "buyer_name",
        lambda it: it.seller and it.buyer.name == it.customer_id,
        "The buyer's name is only the id for {customers}.",
        "Give each customer its legal name.",
    ),
    (
        "buyer_address",
        lambda it: it.seller and not (it.buyer.address or "").strip(),
        "There is no address for {customers}.",
        "Add it to each customer's details.",
    ),
    (
        "buyer_tax_id",
        lambda it: it.is_reverse_charge and not it.buyer.tax_id,
        "A reverse charge needs the buyer's tax id, and there is none for {customers}.",
        "Add it to each customer's details.",
    ),
    (
        "tax_note",
        lambda it: it.seller and it.seller.tax_id and it.buyer.tax_id and not (it.is_taxed or it.tax_note),
        "Both parties have a tax id, but no tax is charged to {customers}, and no reason is given.",
        "Give each customer a tax rate, or a tax note that names the reverse charge or the exemption.",
    ),
)


def omissions(ledger: Ledger, drafts: Iterable[Invoice]) -> list[Omission]:
    """What these documents lack."""
    documents = [
        _Particulars(
            customer_id=draft.customer_id,
            period=draft.period,
            seller=draft.seller,
            buyer=draft.buyer,
            taxes=draft.tax_breakdown,
            asks_for_money=draft.total_nanos > 0,
            descriptions=tuple(line.description for line in draft.lines),
        )
        for draft in drafts
    ]
    return _omissions(ledger, documents)


def omissions_of_months(ledger: Ledger, months: Iterable[str]) -> list[Omission]:
    """What the months' unissued invoices will lack. It drafts none, so it is quick however many there are."""
    with ledger.db.read() as connection:
        documents = [each for month in months for each in _unissued(ledger, connection, month)]
    return _omissions(ledger, documents)


def _unissued(ledger: Ledger, connection: sa.Connection, month: str) -> Iterator[_Particulars]:
    seller = seller_of(ledger, connection)
    waiting = {*customers_of(connection, month, ledger.zone)} - invoiced_customers(connection, month)
    # Summing every customer's month is most of the work, and only the checks of payment details and of fonts need it.
    needs_charges = (seller and not seller.payment_details) or not _is_all_ascii(ledger, connection, month)
    charges, with_fee = _charges(ledger, connection, month) if waiting and needs_charges else ({}, set())
    query = sa.select(*customers.c["id", "prepaid", "tax_percent", "tax_note"], *customers.c[Buyer.__struct_fields__])
    for id, is_prepaid, percent, note, *details in connection.execute(query.order_by(customers.c.id)):
        if id in waiting:
            amounts: Mapping[str, int] = charges.get(id, {})
            yield _Particulars(
                customer_id=id,
                period=month,
                seller=seller,
                buyer=Buyer(**dict(zip(Buyer.__struct_fields__, details, strict=True))),
                taxes=(Tax(percent=Decimal(percent), note=note),),
                asks_for_money=sum(amounts.values()) > 0 and (id in with_fee or not is_prepaid),
                descriptions=tuple(amounts),
            )


def _is_all_ascii(ledger: Ledger, connection: sa.Connection, month: str) -> bool:
    """Whether the names and reasons that the month's lines may have are all ASCII, which the bundled font has."""
    start_ms, end_ms = month_bounds(month, ledger.zone)
    models = sa.select(total_days.c.model).where(total_days.c.start_ms.between(start_ms, end_ms - 1))
    reasons = sa.select(entries.c.reason).where(adjustments_between(start_ms, end_ms))
    return all(
        text.isascii() for text in connection.scalars(sa.union(models, reasons, sa.select(plans.c.name))) if text
    )


def _charges(ledger: Ledger, connection: sa.Connection, month: str) -> tuple[dict[str, Counter[str]], set[str]]:
    """Each customer's amounts by description, and the customers that have a plan's fee."""
    issued = sa.select(invoices.c.customer_id).filter_by(kind="invoice", period=month)
    bounds, days = month_bounds(month, ledger.zone), model_days.c
    used = sa.select(days.customer_id, days.model, sa.null(), exact_sum(days.amount_nanos))
    used = used.where(requests_between(*bounds), days.customer_id.not_in(issued)).group_by(days.customer_id, days.model)
    adjusted = sa.select(*entries.c["customer_id", "reason", "category", "amount_nanos"])
    adjusted = adjusted.where(adjustments_between(*bounds), entries.c.customer_id.not_in(issued))
    booked = [*connection.execute(used), *connection.execute(adjusted)]
    # Until the close books a plan's terms, a customer with a plan and no usage has no entry.
    terms = draft_terms(connection, month, ledger.zone)
    unbooked = [(term.customer_id, term.reason, term.category, term.amount_nanos) for term in terms]
    charges: dict[str, Counter[str]] = {}
    with_fee = set()
    for customer_id, text, category, nanos in (*booked, *unbooked):
        charges.setdefault(customer_id, Counter())[text or ""] += nanos or 0
        if category == "plan_fee":
            with_fee.add(customer_id)
    return charges, with_fee


def _omissions(ledger: Ledger, documents: Sequence[_Particulars]) -> list[Omission]:
    found = [
        _omission(code, problem, remedy, concerned)
        for code, applies, problem, remedy in _CHECKS
        if (concerned := [each for each in documents if applies(each)])
    ]
    found += _without_xml(ledger, [each for each in documents if expects_xml(each.seller, each.buyer)])
    with ledger.db.read() as connection:
        corrected = corrected_customers(ledger, connection, {(each.customer_id, each.period) for each in documents})
    return [*found, *_misprinted(ledger, documents), *credited_twice(ledger, {each: {} for each in corrected})]


def _without_xml(ledger: Ledger, documents: Sequence[_Particulars]) -> Iterator[Omission]:
    concerned: dict[Obstacle, list[_Particulars]] = {}
    for each in documents:
        for obstacle in in_details(each.seller, each.buyer, each.taxes):
            concerned.setdefault(obstacle, []).append(each)
    for obstacle, those in concerned.items():
        problem = f"The XML for {{customers}} will be refused, and cannot be put right once issued. {obstacle.problem}"
        yield _omission("xml_seller" if obstacle.about == "seller" else "xml_buyer", problem, obstacle.remedy, those)
    if documents and minor_digits(ledger.currency) > 2:
        problem = f"The XML for {{customers}} will be refused if an amount in {ledger.currency} needs a third decimal."
        yield _omission("xml_decimals", problem, "EN 16931 allows two. Use the PDF of such a document.", documents)


def _misprinted(ledger: Ledger, documents: Sequence[_Particulars]) -> Iterator[Omission]:
    try:
        found = misprints(ledger, {text for each in documents for text in each.texts})
    except Invalid as error:
        yield _omission("fonts", error.message, "Correct the setting. Until then some PDFs cannot be made.", documents)
        return

    def using(characters: str) -> list[_Particulars]:
        texts = {text for each in documents for text in each.texts if not text.isascii()}
        affected = {text for text in texts if set(characters).intersection(printed(text))}
        return [each for each in documents if affected.intersection(each.texts)]

    if found.missing:
        named = code_points(found.missing)
        problem = f"No font here has {named}, so the PDFs of {{customers}} show code points in their place."
        remedy = "Install a font that has them, or add its file to the setting invoices.fonts."
        yield _omission("characters", problem, remedy, using(found.missing))
    if found.unshaped:
        problem = "The PDFs of {customers} are set letter by letter, which may misplace the marks of their script."
        remedy = "Read a draft's PDF. If it is wrong, write those names and addresses in Latin letters."
        yield _omission("shaping", problem, remedy, using(found.unshaped))


def credited_twice(ledger: Ledger, pending: Mapping[str, Mapping[Months, int]]) -> Iterator[Omission]:
    """A credit note stays within what corrections have left, but a correction after it is not refused.

    `pending` has, for each customer, the corrections to count that are not in the ledger yet.
    """
    with ledger.db.read() as connection:
        excesses = excess_credits(ledger, connection, pending)
    if excesses:
        named = [f"{part.number} ({money(part.excess_nanos, ledger.currency)})" for _, part in excesses[:_MOST_NAMED]]
        yield Omission(
            "credited_twice",
            f"Corrections give back what credit notes have already given back, on {', '.join(named)}"
            f"{' and more' if excesses[_MOST_NAMED:] else ''}.",
            "For each, book an adjustment that charges that amount, with the invoice's number in its reason. "
            "It is taxed as that invoice was.",
            tuple(sorted({customer_id for customer_id, _ in excesses})),
        )


def _omission(code: Code, problem: str, remedy: str, concerned: Iterable[_Particulars]) -> Omission:
    ids = tuple(sorted({each.customer_id for each in concerned}))
    return Omission(code, problem.replace("{customers}", quoted_names(ids)), remedy, ids)
