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
from metering.integrations.accounting.outlines import ItemsByRate, outlines_of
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


def quickbooks_export(
    ledger: Ledger,
    month: str,
    options: QuickBooksOptions,
    customer_id: str | None = None,
    codes: AccountCodes = NO_CODES,
) -> sales.SalesExport:
    """Documents that cannot do without a negative line come last, in files of their own, which may be refused."""
    final = sales.is_final(ledger, month, customer_id)
    render = partial(sales.lines_of, ledger.db, partial(_rows, ledger, options, codes, final))
    documents = list(outlines_of(ledger.db, month, customer_id, codes, MAX_ROWS, rows_for_a_tax=1))
    sized: dict[bool, list[sales.Part]] = {False: [], True: []}
    for each in documents:
        is_negative = _is_negative(each.total_nanos, each.by_rate)
        sized[is_negative].append(sales.part_of(each, _line_count(each.by_rate, is_negative, options), render))
    parts = [part for some in sized.values() for part in sales.within_limits(some, MAX_ROWS, MAX_INVOICES)]
    of_rates = sales.one_name_for_several_rates(documents, "QuickBooks tax code", options.tax_code)
    warning = sales.warning_of(of_rates, sales.misplaced(documents, options, codes), customer_id)
    name = file_name(options.program, month, final)
    return sales.SalesExport(_header(options), parts or [sales.joined([])], final, name, warning)


def _header(options: QuickBooksOptions) -> tuple[str, ...]:
    return HEADER + TAX_HEADER if options.tax_code else HEADER


def _rows(
    ledger: Ledger, options: QuickBooksOptions, codes: AccountCodes, final: bool, invoice: Invoice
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


def _items(invoice: Invoice, codes: AccountCodes) -> ItemsByRate:
    return items_by_rate(invoice, MAX_ROWS - len(invoice.tax_breakdown), codes)


def _is_negative(total_nanos: int, by_rate: ItemsByRate) -> bool:
    """In all, or in one account at one tax rate. To deduct that from another's lines would misstate both."""
    return total_nanos < 0 or any(
        sum(item.amount_nanos for item in items if item.code == code) < 0
        for _, items in by_rate
        for code in {item.code for item in items if item.amount_nanos < 0}
    )


def _line_count(by_rate: ItemsByRate, is_negative: bool, options: QuickBooksOptions) -> int:
    """How many `_lines` gives."""
    keeps_negatives = options.negative_lines or is_negative
    kept = [item for _, items in by_rate for item in items if keeps_negatives or item.amount_nanos >= 0]
    return len(kept) + (0 if options.tax_code else sum(bool(tax.tax_nanos) for tax, _ in by_rate))


def _lines(invoice: Invoice, by_rate: ItemsByRate, options: QuickBooksOptions) -> Iterator[tuple[str, Item, Tax, int]]:
    """Each with its product, its tax rate and its share of the tax."""
    keeps_negatives = options.negative_lines or _is_negative(invoice.total_nanos, by_rate)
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
