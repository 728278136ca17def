"""QuickBooks Online's import of invoices. It has no column for an account, so a code names a product or service."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from metering.billing.documents import Invoice, Tax
from metering.core.config import AccountCodes
from metering.core.currency import format_minor, minor_nanos
from metering.core.times import month_bounds
from metering.integrations.accounting import sales
from metering.integrations.accounting.options import QuickBooksOptions
from metering.integrations.accounting.readiness import file_name
from metering.integrations.invoice_items import NO_CODES, Item, items_by_rate, tax_item
from metering.ledger.posting import Ledger
from metering.tabular.writer import Cell

MAX_ROWS = 1_000
MAX_INVOICES = 100
HEADER = (
    *("*InvoiceNo", "*Customer", "*InvoiceDate", "*DueDate", "Terms", "Location", "Memo", "Item(Product/Service)"),
    *("ItemDescription", "ItemQuantity", "ItemRate", "*ItemAmount", "Service Date"),
)
TAX_HEADER = ("ItemTaxCode", "ItemTaxAmount")

_ItemsByRate = list[tuple[Tax, list[Item]]]


def quickbooks_export(
    ledger: Ledger,
    month: str,
    options: QuickBooksOptions,
    customer_id: str | None = None,
    codes: AccountCodes = NO_CODES,
) -> sales.SalesExport:
    """Documents that cannot do without a negative line come last, in files of their own, which may be refused."""
    invoices, final = sales.documents_of(ledger, month, customer_id)
    documents: dict[bool, list[sales.Part]] = {False: [], True: []}
    for invoice in invoices:
        items = _items(invoice, codes)
        rows, make = len(list(_lines(invoice, items, options))), partial(_rows, ledger, invoice, options, codes, final)
        documents[_is_negative(invoice, items)].append(sales.part_of(invoice, rows, make))
    parts = [part for some in documents.values() for part in sales.within_limits(some, MAX_ROWS, MAX_INVOICES)]
    of_rates = sales.one_name_for_several_rates(invoices, "QuickBooks tax code", options.tax_code)
    warning = sales.warning_of(of_rates, sales.misplaced(invoices, options, codes), customer_id)
    return sales.SalesExport(
        _header(options), parts or [sales.joined([])], final, file_name(options.program, month, final), warning
    )


def _header(options: QuickBooksOptions) -> tuple[str, ...]:
    return HEADER + TAX_HEADER if options.tax_code else HEADER


def _rows(
    ledger: Ledger, invoice: Invoice, options: QuickBooksOptions, codes: AccountCodes, final: bool
) -> Iterator[list[Cell]]:
    currency = invoice.currency
    served_ms = min(month_bounds(invoice.period, ledger.zone)[1] - 1, invoice.issued_at_ms)
    times = {"*InvoiceDate": invoice.issued_at_ms, "*DueDate": invoice.due_at_ms, "Service Date": served_ms}
    dates = {name: sales.date_cell(at_ms, ledger.zone, options.date_order, currency) for name, at_ms in times.items()}
    for product, item, tax, tax_nanos in _lines(invoice, _items(invoice, codes), options):
        cells: dict[str, Cell] = {
            "*InvoiceNo": invoice.number,
            "*Customer": invoice.buyer.name,
            **dates,
            "Memo": sales.reference(invoice, final),
            "Item(Product/Service)": product,
            "ItemDescription": item.description,
            "ItemQuantity": 1,
            "ItemRate": sales.amount_cell(item.amount_nanos, currency),
            "*ItemAmount": sales.amount_cell(item.amount_nanos, currency),
            "ItemTaxCode": sales.tax_name(tax, options.tax_code or "", options.no_tax_code),
            "ItemTaxAmount": sales.amount_cell(tax_nanos, currency),
        }
        yield [cells.get(name) for name in _header(options)]


def _items(invoice: Invoice, codes: AccountCodes) -> _ItemsByRate:
    return items_by_rate(invoice, MAX_ROWS - len(invoice.tax_breakdown), codes)


def _is_negative(invoice: Invoice, by_rate: _ItemsByRate) -> bool:
    """In all, or in one account at one tax rate. To deduct that from another's lines would misstate both."""
    sums = Counter[tuple[Tax, str | None]]()
    for tax, items in by_rate:
        for item in items:
            sums[tax, item.code] += item.amount_nanos
    return invoice.total_nanos < 0 or min(sums.values()) < 0


def _lines(invoice: Invoice, by_rate: _ItemsByRate, options: QuickBooksOptions) -> Iterator[tuple[str, Item, Tax, int]]:
    """Each with its product, its tax rate and its share of the tax."""
    keeps_negatives = options.negative_lines or _is_negative(invoice, by_rate)
    for tax, items in by_rate:
        items = items if keeps_negatives else _netted(items, invoice)
        shares = sales.tax_shares(tax.tax_nanos, [item.amount_nanos for item in items], minor_nanos(invoice.currency))
        yield from ((item.code or options.item, item, tax, share) for item, share in zip(items, shares, strict=True))
        if tax.tax_nanos and not options.tax_code:
            yield options.tax_item, tax_item(tax), tax, 0


def _netted(items: list[Item], invoice: Invoice) -> list[Item]:
    """Deducts the negative items from the largest ones of the same account, and says so in their descriptions."""
    what = "credit, corrections and rounding"
    if any(line.category in ("included_usage", "volume_discount") for line in invoice.lines):
        what = f"included usage, discounts, {what}"
    owed = Counter[str | None]()
    for item in items:
        owed[item.code] -= min(item.amount_nanos, 0)
    kept = [item for item in items if item.amount_nanos >= 0]
    for place, item in sorted(enumerate(kept), key=lambda pair: -pair[1].amount_nanos):
        if taken := min(owed[item.code], item.amount_nanos):
            words = f"{item.description}, less {format_minor(taken, invoice.currency)} of {what}"
            kept[place] = Item(words, item.amount_nanos - taken, item.code)
            owed[item.code] -= taken
    return kept
