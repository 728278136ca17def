"""Changing prices and exchange rates, and pricing past requests again."""

from collections.abc import Callable
from typing import IO, Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from metering.billing.corrections import RerateCorrections
from metering.billing.disputes import entries_of_line
from metering.billing.omissions import credited_twice
from metering.core.errors import Invalid
from metering.core.money import format_decimal
from metering.core.times import month_bounds, now_ms, parse_time
from metering.ledger.archived import Archive, Archived, are_archived
from metering.ledger.posting import Ledger
from metering.ledger.rerate import DEFAULT_REASON, Findings, Rerated, rerate
from metering.operations.runner import Context, Preview, operation
from metering.pricing import Price, exchange, price_import, prices, wording
from metering.pricing.book import UNSTORED_ID, current_book
from metering.pricing.exchange import ExchangeRateView, NewExchangeRate, exchange_rate_from, exchange_rate_views
from metering.pricing.forms import NewPrice, PriceView, price_from, price_view
from metering.pricing.price_import import Imported
from metering.reports.exchange_plans import ExchangePlan, may_need, plan_exchange_rate
from metering.reports.filters import Filters, Wanted, parse_tag_filters
from metering.reports.price_plans import Plan, is_priced_by, plan_prices, successors, withdrawal_warnings
from metering.reports.rerate_results import RerateResult, rerate_effects, rerate_result
from metering.tabular.reader import Row


class Withdrawal(msgspec.Struct, frozen=True):
    effective_from: (
        Annotated[str, Meta(description="A date, a time or `now`. By default its start, as if it were never added.")]
        | None
    ) = None

    @property
    def is_now(self) -> bool:
        return (self.effective_from or "").strip().lower() == "now"


class RerateRequest(msgspec.Struct, frozen=True):
    """The range is of `started_at`. Each filter takes one value or a list, and applies to a request's live entry."""

    start: str | None = msgspec.field(default=None, name="from")
    end: str | None = msgspec.field(default=None, name="to")
    dry_run: bool = False
    reason: str = DEFAULT_REASON
    after: int | None = None
    request_id: Wanted = None
    key_id: Wanted = None
    customer_id: Wanted = None
    model: Wanted = None
    upstream: Wanted = None
    outcome: Wanted = None
    usage_source: Wanted = None
    kind: Wanted = None
    flag: Wanted = None
    end_user: Wanted = None
    tag: Wanted = None
    invoice_line: str | None = None
    period: (
        Annotated[str, Meta(description="In place of a range: a month's requests, with the late ones booked in it.")]
        | None
    ) = None


@operation("prices add", "POST /prices", creates=True)
def add_price(context: Context, body: NewPrice) -> PriceView:
    """Add a price for a model, or for `*`. Past requests keep their amounts until they are rerated."""
    plan = _plan_of_price(context.ledger, body)
    price = prices.store_price(context.connection, plan.prices[0])
    if old := prices.predecessor(context.connection, price):
        context.audit.before, context.audit.details["replaces"] = price_view(old), old.id
    _carry_out(context, plan)
    return prices.stored_view(context.connection, price)


@add_price.on_preview
def _(ledger: Ledger, body: NewPrice) -> Preview:
    plan = _plan_of_price(ledger, body)
    if not (plan.effects or plan.warnings):
        return Preview()
    (price,) = plan.prices
    is_dated = body.effective_from or body.from_first_unpriced
    start = wording.readable_time(price.effective_from_ms, ledger.zone) if is_dated else "now"
    added = f"The new price ({wording.summary(price)}) applies from {start}."
    return Preview([added, *plan.effects], plan.warnings, plan.options)


@operation("prices import")
def import_prices(
    context: Context, file: IO[bytes], name: str, dry_run: bool, withdraw_overlapping: bool = False
) -> Imported:
    """Add a CSV file of prices, all or none. Rows that the price book has already are skipped."""
    rows, count, plan = _plan_of_file(context.ledger, file, name, withdraw_overlapping)
    imported = price_import.import_prices(context.connection, rows, count, dry_run=dry_run)
    context.audit.details["prices"] = [f"{price.id}: {wording.summary(price)}" for price in imported.added]
    _carry_out(context, replace(plan, withdrawals=[]) if dry_run else plan)
    return imported


@import_prices.on_preview
def _(ledger: Ledger, file: IO[bytes], name: str, dry_run: bool, withdraw_overlapping: bool = False) -> Preview:
    _, count, plan = _plan_of_file(ledger, file, name, withdraw_overlapping)
    file.seek(0)
    if dry_run or not plan.prices:
        return Preview()
    added = [
        f"From {wording.readable_time(price.effective_from_ms, ledger.zone)}, {wording.summary(price)}."
        for price in plan.prices
    ]
    total = f"Prices to add: {len(added):,}. Already in the book: {count - len(added):,}."
    return Preview([total, *wording.first_few(added, "prices", 20), *plan.effects], plan.warnings, plan.options)


@operation("prices withdraw", "POST /prices/{id}/withdraw")
def withdraw_price(context: Context, id: int, body: Withdrawal) -> PriceView:
    """Withdraw a price. Entries that it priced stay as they are until they are rerated."""
    price, withdrawn = _withdrawal(context.ledger, id, body)
    if withdrawn != price:
        context.warnings += withdrawal_warnings(context.ledger, withdrawn)
    withdrawn = prices.withdraw_price(context.connection, id, withdrawn.withdrawn_from_ms)
    return prices.stored_view(context.connection, withdrawn)


@withdraw_price.on_preview
def _(ledger: Ledger, id: int, body: Withdrawal) -> Preview:
    price, withdrawn = _withdrawal(ledger, id, body)
    if withdrawn == price:
        return Preview()
    at_ms = withdrawn.withdrawn_from_ms or 0
    when = "now" if body.is_now and withdrawn.ever_in_force else wording.readable_time(at_ms, ledger.zone)
    never = "" if withdrawn.ever_in_force else ", as if it had never been added"
    effects = [f"Price {id} ({wording.summary(price)}) is withdrawn for good, from {when}{never}."]
    if not price.has_only_units and (others := successors(ledger, withdrawn)):
        effects.append(f"What applies in its place: {'; '.join(others)}.")
    book, found = current_book(ledger.db).changed_by([withdrawn]), Findings()
    done = rerate(ledger, at_ms, None, is_priced_by(price), dry_run=True, book=book, findings=found)
    effects += rerate_effects(ledger, done, found, "The next rerate corrects") or ["No past request changes."]
    return Preview(effects, withdrawal_warnings(ledger, withdrawn))


@operation("exchange-rates add", "POST /exchange-rates", creates=True)
def add_exchange_rate(context: Context, body: NewExchangeRate) -> ExchangeRateView:
    """Add an exchange rate. It holds until a later one takes effect."""
    plan = _plan_of_rate(context.ledger, body)
    added = exchange.store_exchange_rate(context.connection, plan.rate)
    context.warnings += plan.warnings
    context.notes.append(f"Added a rate for {added.currency}.")
    views = exchange_rate_views(exchange.list_exchange_rates(context.connection, added.currency))
    return next(view for view in views if view.id == added.id)


@add_exchange_rate.on_preview
def _(ledger: Ledger, body: NewExchangeRate) -> Preview:
    plan, book = _plan_of_rate(ledger, body), current_book(ledger.db)
    new, found = replace(plan.rate, id=UNSTORED_ID), Findings()
    book = book.changed_by(exchange_rates=[new])
    done = rerate(ledger, new.effective_from_ms, plan.until_ms, may_need(new), dry_run=True, book=book, findings=found)
    effects = rerate_effects(ledger, done, found, "The next rerate corrects")
    if not (effects or plan.warnings):
        return Preview()
    start = wording.readable_time(new.effective_from_ms, ledger.zone)
    added = f"From {start}, one {new.currency} costs {format_decimal(new.rate)} {ledger.currency}."
    return Preview([added, *effects], plan.warnings, plan.options)


@operation("rerate", "POST /rerate")
def rerate_requests(context: Context, body: RerateRequest) -> RerateResult:
    """Price past requests again, and correct those that differ. It is idempotent."""
    done, found = _rerate(context.ledger, body, context.actor.on_progress)
    models = {body.model} if isinstance(body.model, str) else set(body.model or ())
    result = rerate_result(context.ledger, done, found, models, body.dry_run)
    context.notes += [result.why_unchanged] if result.why_unchanged else []
    context.warnings += _unpriced_warnings(result) + _credit_warnings(context.ledger, found, body.dry_run)
    context.warnings += _archive_warnings(found)
    return result


@rerate_requests.on_preview
def _(ledger: Ledger, body: RerateRequest) -> Preview:
    if body.dry_run:
        return Preview()
    done, found = _rerate(ledger, replace(body, dry_run=True))
    if not done.entries:
        return Preview()
    effects = rerate_effects(ledger, done, found, "This corrects")
    effects.append(f'Each is reversed and entered again, with the reason "{body.reason}", which its customer sees.')
    unpriced = _unpriced_warnings(rerate_result(ledger, done, found, set(), True))
    return Preview(effects, unpriced + _credit_warnings(ledger, found, True) + _archive_warnings(found))


def _plan_of_price(ledger: Ledger, body: NewPrice) -> Plan:
    price = price_from(body, ledger.currency, ledger.zone)
    with ledger.db.read() as connection:
        prices.check_buyer(connection, price)
    return plan_prices(
        ledger, [price], withdraw_overlapping=body.withdraw_overlapping, from_first_unpriced=body.from_first_unpriced
    )


def _plan_of_file(
    ledger: Ledger, file: IO[bytes], name: str, withdraw_overlapping: bool
) -> tuple[list[tuple[Row, Price]], int, Plan]:
    """The file's distinct rows, the number of all its rows, and the plan for those that are new."""
    with ledger.db.read() as connection:
        known_units = prices.known_units(connection)
    rows, count = price_import.read_price_list(file, name, ledger.currency, ledger.zone, known_units)
    with ledger.db.read() as connection:
        tried = price_import.import_prices(connection, rows, count, dry_run=True)
    plan = plan_prices(ledger, tried.added, [price for _, price in rows], withdraw_overlapping=withdraw_overlapping)
    return rows, count, replace(plan, warnings=[*wording.first_few(tried.notes, "rows", 10), *plan.warnings])


def _carry_out(context: Context, plan: Plan) -> None:
    context.warnings += plan.warnings
    if plan.withdrawals:
        context.audit.details["withdrew"] = [price.id for price in plan.withdrawals]
    for price in plan.withdrawals:
        prices.withdraw_price(context.connection, price.id, price.withdrawn_from_ms)
    context.notes += wording.first_few([f"Withdrew price {price.id}." for price in plan.withdrawals], "prices")


def _withdrawal(ledger: Ledger, id: int, body: Withdrawal) -> tuple[Price, Price]:
    """The price as it is, and as it would be."""
    wanted_ms = now_ms() if body.is_now else _time(ledger, body.effective_from, "effective_from")
    with ledger.db.read() as connection:
        price = prices.get_price(connection, id)
    return price, replace(price, withdrawn_from_ms=prices.withdrawal_time(price, wanted_ms))


def _plan_of_rate(ledger: Ledger, body: NewExchangeRate) -> ExchangePlan:
    return plan_exchange_rate(ledger, exchange_rate_from(body, ledger.currency, ledger.zone), body.from_first_unpriced)


def _rerate(
    ledger: Ledger, body: RerateRequest, on_progress: Callable[[float], None] = lambda share: None
) -> tuple[Rerated, RerateCorrections]:
    line = None
    if body.invoice_line is not None:
        with ledger.db.read() as connection:
            line = entries_of_line(connection, body.invoice_line, None)
    filters = Filters(
        **{name: getattr(body, name) for name in Filters.__struct_fields__ if hasattr(body, name)},
        tags=parse_tag_filters([body.tag] if isinstance(body.tag, str) else body.tag or ()),
        extra=line,
    )
    span, found = (_time(ledger, body.start, "from"), _time(ledger, body.end, "to")), RerateCorrections(ledger)
    if body.period is not None and span != (None, None):
        raise Invalid("period: give a month or a range, not both.")
    done = rerate(
        ledger,
        *(span if body.period is None else month_bounds(body.period, ledger.zone)),
        filters.condition(),
        dry_run=body.dry_run,
        reason=body.reason,
        on_progress=on_progress,
        with_late=body.period is not None,
        findings=found,
    )
    if found.archives and not done.entries and (body.period or _is_within(found.archives, *span)):
        raise Archived(found.archives)
    return done, found


def _is_within(archives: list[Archive], from_ms: int | None, to_ms: int | None) -> bool:
    covered_ms = sum(min(each.end_ms, to_ms or 0) - max(each.start_ms, from_ms or 0) for each in archives)
    return to_ms is not None and covered_ms == to_ms - (from_ms or 0)


def _archive_warnings(found: Findings) -> list[str]:
    return [f"{are_archived(found.archives)}, so those requests are left as they are."] if found.archives else []


def _credit_warnings(ledger: Ledger, found: RerateCorrections, dry_run: bool) -> list[str]:
    unposted = {customer_id: changes if dry_run else {} for customer_id, changes in found.by_customer.items()}
    opening = "Once the requests are corrected: " if dry_run else ""
    return [f"{opening}{each.problem} {each.remedy}" for each in credited_twice(ledger, unposted)]


def _unpriced_warnings(result: RerateResult) -> list[str]:
    warnings = [each.text for each in result.unpriced[:3]]
    others = result.still_unpriced - sum(each.requests for each in result.unpriced[:3])
    return [*warnings, f"Still unpriced, of other models or for other causes: {others:,}."] if others else warnings


def _time(ledger: Ledger, text: str | None, field: str) -> int | None:
    return None if text is None else parse_time(text, field, ledger.zone)
