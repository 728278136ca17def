"""FOCUS, the FinOps Foundation's format for bills. We are the provider, so its "costs" are what customers pay."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import customers
from metering.billing.periods import Period, booked_between
from metering.billing.seller import seller_of
from metering.billing.store import read_documents
from metering.billing.tables import invoices
from metering.core.money import EXACT, format_decimal
from metering.core.times import to_datetime
from metering.db import exact_sum
from metering.integrations.accounting.charges import Charge, charges_of, credit_invoice_charges, credit_note_charges
from metering.integrations.accounting.readiness import exportable, file_name
from metering.ledger.archived import require_entries
from metering.ledger.entries import last_entry_id
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries
from metering.reports.formats import columns_until
from metering.tabular.writer import Cell, Verbatim, csv_pieces
from metering.usage.named_units import unit_named

FocusVersion = Literal["1.2", "1.4"]

_COSTS = ("BilledCost", "EffectiveCost", "ListCost", "ContractedCost", "PricingCurrencyEffectiveCost")
_PRICES = ("ListUnitPrice", "ContractedUnitPrice", "PricingCurrencyListUnitPrice", "PricingCurrencyContractedUnitPrice")
HEADER = (
    *("BillingAccountId", "BillingAccountName", "SubAccountId", "SubAccountName", "InvoiceId", "InvoiceIssuerName"),
    *("BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"),
    *("ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription", "BillingCurrency", *_COSTS),
    *("PricingCurrency", "PricingCategory", "PricingQuantity", "PricingUnit", *_PRICES),
    *("ConsumedQuantity", "ConsumedUnit", "CommitmentDiscountStatus"),
    *("ProviderName", "PublisherName", "ServiceCategory", "ServiceSubcategory", "ServiceName"),
    *("SkuId", "SkuPriceId", "SkuMeter", "SkuPriceDetails", "Tags", "x_Model", "x_Estimated"),
    # Later columns go at the end, since a program may read the others by position.
    *("RegionId", "RegionName"),
)
_PROVIDERS_1_2, _PROVIDERS_1_4 = ("ProviderName", "PublisherName"), ("ServiceProviderName", "HostProviderName")
HEADER_1_4 = (
    *(name for name in HEADER if name not in _PROVIDERS_1_2 and not name.startswith("x_")),
    *(*_PROVIDERS_1_4, "InvoiceDetailId", "x_Model", "x_Estimated", "x_Provisional"),
)
NO_SELLER = "metering"


class Focus(msgspec.Struct, frozen=True):
    name: str
    """For its file, without the extension."""
    total_nanos: int
    """The sum of `BilledCost`."""
    final: bool
    """False for an open month, whose charges have no `InvoiceId`, credit or tax yet."""
    pieces: Iterator[bytes]


class _Account(msgspec.Struct, frozen=True):
    id: str
    name: str
    issuer: str
    invoice_id: str | None = None


def focus_export(ledger: Ledger, month: str, customer_id: str | None = None, version: FocusVersion = "1.2") -> Focus:
    """The file is generated as it is read, a customer at a time, from the entries that existed at this call."""
    uninvoiced: list[tuple[_Account, int]] = []
    with ledger.db.read() as connection:
        period = exportable(ledger, connection, month, customer_id)
        require_entries(connection, period.start_ms, period.end_ms)
        last_id = last_entry_id(connection)
        if not period.is_closed:
            issuer = seller.name if (seller := seller_of(ledger, connection)) else NO_SELLER
            sums = (
                sa.select(entries.c.customer_id, customers.c.name, exact_sum(entries.c.amount_nanos))
                .outerjoin(customers, customers.c.id == entries.c.customer_id)
                .where(booked_between(period.start_ms, period.end_ms), entries.c.kind != "credit_note")
                .where(sa.true() if customer_id is None else entries.c.customer_id == customer_id)
                .group_by(entries.c.customer_id, customers.c.name)
            )
            for owner, name, nanos in sorted(connection.execute(sums)):
                uninvoiced.append((_Account(owner, name or owner, issuer), nanos))
        query = sa.select(invoices.c.position, invoices.c.total_nanos).filter_by(period=period.month)
        query = query if customer_id is None else query.filter_by(customer_id=customer_id)
        totals = {row.position: row.total_nanos for row in connection.execute(query.order_by(invoices.c.position))}

    def rows() -> Iterator[dict[str, Cell]]:
        for account, nanos in uninvoiced:
            for charge in charges_of(ledger, period, account.id, last_id, nanos, None):
                yield _row(period, ledger.currency, account, charge)
        for document in read_documents(ledger.db, list(totals)):
            if version == "1.2":  # Lines serve only for `InvoiceDetailId`, which it lacks.
                document = msgspec.structs.replace(document, lines=())
            issuer = document.seller.name if document.seller else NO_SELLER
            account = _Account(document.customer_id, document.buyer.name, issuer, document.number)
            if document.kind == "credit_note":
                charges = credit_note_charges(period, document)
            elif document.kind == "credit_purchase":
                charges = credit_invoice_charges(period, document)
            else:
                charges = charges_of(ledger, period, account.id, last_id, document.exact_nanos, document)
            for charge in charges:
                yield _row(period, document.currency, account, charge)

    total_nanos = sum(nanos for _, nanos in uninvoiced) + sum(totals.values())
    header = columns_until(ledger.db, period.end_ms, HEADER) if version == "1.2" else HEADER_1_4
    name = file_name("focus" if version == "1.2" else f"focus-{version}", month, period.is_closed)
    pieces = csv_pieces(header, (list(map(row.get, header)) for row in rows()))
    return Focus(name, total_nanos, period.is_closed, pieces)


def _row(period: Period, currency: str, account: _Account, charge: Charge) -> dict[str, Cell]:
    cells: dict[str, Cell] = {
        "BillingAccountId": account.id,
        "BillingAccountName": account.name,
        # A key's name can change, and a closed month's file may not.
        **dict.fromkeys(("SubAccountId", "SubAccountName"), charge.key_id),
        "InvoiceId": account.invoice_id,
        "InvoiceDetailId": account.invoice_id and (charge.line_id or f"{account.invoice_id}.{charge.part}"),
        # Customers are not told which upstream hosts a model, and FOCUS then has the seller as the host too.
        **dict.fromkeys(("InvoiceIssuerName", *_PROVIDERS_1_2, *_PROVIDERS_1_4), account.issuer),
        "BillingPeriodStart": _time(period.start_ms),
        "BillingPeriodEnd": _time(period.end_ms),
        "ChargePeriodStart": _time(charge.start_ms),
        "ChargePeriodEnd": _time(charge.end_ms),
        "ChargeCategory": charge.category,
        "ChargeClass": "Correction" if charge.corrects_earlier else None,
        "ChargeFrequency": "Usage-Based" if charge.line else "Recurring" if charge.recurs else "One-Time",
        "ChargeDescription": charge.description,
        **dict.fromkeys(("BillingCurrency", "PricingCurrency"), currency),
        **dict.fromkeys(_COSTS, _number(charge.amount)),
        "ServiceCategory": "AI and Machine Learning",
        "ServiceSubcategory": "Generative AI",
        "ServiceName": "Model API",
        "Tags": charge.tags,
        "x_Model": charge.model,
        "x_Estimated": charge.estimated,
        "x_Provisional": not period.is_closed,
        **dict.fromkeys(("RegionId", "RegionName"), charge.region),
    }
    if line := charge.line:
        unit = "Tokens" if line.unit == "usage" else unit_named(line.unit).focus_unit
        sku = f"{charge.model or 'unknown'}/{line.unit}"
        if line.unit_price is None:  # No rate gave the amount, so it is priced as one lot.
            quantity, pricing_unit, price = Decimal(-1 if line.amount < 0 else 1), "Units", line.amount.copy_abs()
        elif line.per > 1:
            quantity, pricing_unit, price = EXACT.scaleb(line.quantity, -6), f"{line.per} {unit}", line.unit_price
        else:
            quantity, pricing_unit, price = Decimal(line.quantity), unit, line.unit_price
        cells |= {
            "PricingCategory": "Other" if line.unit_price is None else "Standard",
            "PricingQuantity": _number(quantity),
            "PricingUnit": pricing_unit,
            **dict.fromkeys(_PRICES, _number(price)),
            "ConsumedQuantity": _number(Decimal(line.quantity)),
            "ConsumedUnit": unit,
            "SkuId": sku,
            "SkuPriceId": f"{sku}/{format_decimal(price)}",
            "SkuMeter": line.unit.replace("_", " ").capitalize(),
        }
    return cells


def _time(at_ms: int) -> str:
    return f"{to_datetime(at_ms):%Y-%m-%dT%H:%M:%SZ}"


def _number(number: Decimal) -> Verbatim:
    """Always with a point, since readers take a column of whole numbers for integers."""
    text = format_decimal(number)
    return Verbatim(text if "." in text else f"{text}.0")
