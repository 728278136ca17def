"""The price book and exchange rates, and pricing past requests again."""

import io

from msgspec.structs import replace
from starlette.responses import Response

from metering.api.prices import price_file
from metering.core.errors import Invalid
from metering.core.times import format_time, month_bounds, now_ms, parse_time
from metering.dashboard import display
from metering.dashboard.blocks import Field, Form, Notice, Page
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.price_form import new_forms
from metering.dashboard.price_tables import exchange_rate_table, price_table, unpriced_items
from metering.dashboard.routing import Done, screen
from metering.ledger.rerate import DEFAULT_REASON
from metering.operations.prices import (
    RerateRequest,
    Withdrawal,
    add_exchange_rate,
    add_price,
    import_prices,
    rerate_requests,
    withdraw_price,
)
from metering.pricing import wording
from metering.pricing.book import current_book
from metering.pricing.exchange import NewExchangeRate
from metering.pricing.forms import NewPrice
from metering.pricing.prices import get_price

_UNTIL_RERATED = "Past requests keep their amounts until you price them again."


@screen("/prices", "unbound")
def prices(request: PageRequest) -> Page | Response:
    if request.get("csv") == "prices":
        return price_file(request.ledger)
    book = current_book(request.ledger.db)
    new_price, new_rate = new_forms(request, book)
    blocks = [
        unpriced_items(request, book),
        new_price,
        price_table(request, book),
        Form("Import a price list", [Field("file", "CSV file", kind="files", required=True)], {"import": "Import"}),
        _withdrawal_form(request),
        _rerate_form(request),
        exchange_rate_table(request, book),
        new_rate,
    ]
    # The form that a link asks for comes first, so that it is in view.
    blocks.sort(key=lambda block: not isinstance(block, Form) or block.folded)
    return Page("Prices", blocks, "What models cost, and what they sell for")


@prices.action("add")
def add(request: PageRequest, form: FormData) -> Done:
    done = request.run(add_price, body := form.read(NewPrice))
    start = done.result.effective_from if body.effective_from or body.from_first_unpriced else None
    return _on_to_rerate(request, [f"Added price {done.result.id}.", *done.notes], start, done.result.model)


@prices.action("exchange")  # The released name of this form.
@prices.action("exchange-rates-add")
def add_rate(request: PageRequest, form: FormData) -> Done:
    done = request.run(add_exchange_rate, body := form.read(NewExchangeRate))
    start = done.result.effective_from if body.effective_from or body.from_first_unpriced else None
    return _on_to_rerate(request, done.notes, start)


@prices.action("import")
def import_list(request: PageRequest, form: FormData) -> Done:
    if len(form.files) != 1:
        raise Invalid("Choose one file.")
    ((name, content),) = form.files
    done = request.run(import_prices, io.BytesIO(content), name, False, bool(form.text("withdraw_overlapping")))
    added = f"Added {display.counted(len(done.result.added), 'price')}; {done.result.unchanged:,} unchanged."
    return Done(" ".join([added, *done.notes, *([_UNTIL_RERATED] if done.result.added else [])]), url("prices"))


@prices.action("withdraw")
def withdraw(request: PageRequest, form: FormData) -> Done:
    body = form.read(Withdrawal)
    price = request.run(withdraw_price, _price_id(form.text("price_id")), body).result
    return _on_to_rerate(request, [f"Withdrew price {price.id}."], None if body.is_now else price.withdrawn_from)


@prices.action("preview")
def preview(request: PageRequest, form: FormData) -> Page:
    changes = run_rerate(request, _rerate_request(request, form, dry_run=True))
    page, empty = prices.page(request), _rerate_form(request)
    typed = replace(empty, fields=[replace(each, value=form.text(each.name)) for each in empty.fields], folded=False)
    notices = [Notice(f"This would correct {changes}"), *(Notice(text, "warn") for text in request.warnings)]
    return replace(page, blocks=[*notices, typed, *(block for block in page.blocks if block != empty)])


@prices.action("rerate")
def price_again(request: PageRequest, form: FormData) -> Done:
    return Done(f"Corrected {run_rerate(request, _rerate_request(request, form, dry_run=False))}", url("prices"))


def rerate_month(request: PageRequest, month: str) -> str:
    """The month's late requests are among those that it prices again."""
    return run_rerate(request, RerateRequest(period=month))


def run_rerate(request: PageRequest, body: RerateRequest) -> str:
    """Says what changed, or why nothing did, in words that follow "Corrected"."""
    result = request.run(rerate_requests, body).result
    if result.why_unchanged:
        return f"0 requests. {result.why_unchanged}"
    lost = f" Of them, {result.newly_unpriced:,} lose their price." if result.newly_unpriced else ""
    return (
        f"{display.counted(result.entries, 'request')}: revenue changes by {request.money(result.amount_change)}"
        f" and cost by {request.money(result.cost_change)}.{lost}"
    )


def _rerate_request(request: PageRequest, form: FormData, *, dry_run: bool) -> RerateRequest:
    start, end = form.text("from") or None, form.text("to") or None
    if end and not start and (month := form.text("period")):
        start = format_time(month_bounds(month, request.zone)[0])
    return RerateRequest(
        start,
        end,
        dry_run,
        form.text("reason") or DEFAULT_REASON,
        period=None if start or end else form.text("period") or None,
        model=form.text("model") or None,
        customer_id=form.text("customer_id") or None,
        flag="unpriced" if form.text("only_unpriced") else None,
    )


def _on_to_rerate(request: PageRequest, said: list[str], start: str | None, model: str | None = None) -> Done:
    """After a change that holds from `start`. If that is past, the next page offers to price those requests again."""
    start_ms = parse_time(start, "start") if start else None
    since = wording.local_time(start_ms, request.zone) if start_ms is not None and start_ms < now_ms() else None
    # A price may match requests of other names too, so only a model that the visitor came here for narrows the rerate.
    month, asked_for = request.get("period"), model if model == request.get("model") else None
    then = url("periods", month) if month else url("prices", rerate=since, of=asked_for if since else None)
    return Done(" ".join([*said, _UNTIL_RERATED]), then)


def _price_id(text: str) -> int:
    if not (text.isascii() and text.isdecimal()) or len(text) > 18:
        raise Invalid("price_id: give the number that the price book shows under Id.")
    return int(text)


def _withdrawal_form(request: PageRequest) -> Form:
    """With `withdraw` in the URL, it is for that price."""
    which = Field("price_id", "Price id", hint="Or follow Withdraw in the price's row.", required=True)
    note, start = "You will see what follows before anything changes.", "now"
    if price_id := request.get("withdraw"):
        with request.ledger.db.read() as connection:
            price = get_price(connection, _price_id(price_id))
        which, note = (
            Field("price_id", value=price_id, kind="hidden"),
            f"Price {price.id} ({wording.summary(price)}). {note}",
        )
        if price.withdrawn_from_ms is not None and price.withdrawn_from_ms < now_ms():
            start = wording.local_time(price.withdrawn_from_ms, request.zone)
            note += " It is withdrawn already, from a time that you can only move earlier."
    hint = "“now”, a date such as 2030-01-31, or a time. Empty is as if it had never been added."
    fields = [which, Field("effective_from", "From", start, hint=hint)]
    return Form("Withdraw a price", fields, {"withdraw": "Withdraw"}, note, folded=not price_id, is_final=True)


def _rerate_form(request: PageRequest) -> Form:
    """With `rerate` in the URL, it is for the requests since that time, and with `of` for those of that model."""
    since = request.get("rerate") or ""
    fields = [
        Field("period", "Month", "" if since else request.this_month, hint="As 2030-01. Empty means every month."),
        Field("from", "Or from", since, "text" if "T" in since else "date", hint="In place of the month."),
        Field("to", "To", kind="date", hint="That day is left out."),
        Field("model", "Model", request.get("of") or "", hint="As Requests shows it. Empty means all."),
        Field("customer_id", "Customer", choices={"": "Everyone"} | request.customer_choices),
        Field("reason", "Reason", DEFAULT_REASON, hint="Customers see it on the corrections."),
        Field("only_unpriced", "Only unpriced requests", kind="check"),
    ]
    note = "Each request whose figures differ is reversed and entered again, in the first month that is open."
    buttons = {"preview": "Preview", "rerate": "Price again"}
    return Form("Price past requests again", fields, buttons, note, folded=not since)
