import asyncio
import json
import re
import subprocess
import sys
from decimal import Decimal

import pytest

from metering.core.errors import Invalid
from metering.ledger import settled_records
from metering.ledger.records import Record, Request
from metering.ledger.rerate import rerate
from metering.ledger.tables import entries
from metering.operations.reconcile import book_compared, correct_compared
from metering.pricing.exchange import ExchangeRateForm, add_exchange_rate
from metering.reconciliation import book
from metering.reconciliation.correcting import correct, foresee
from metering.usage.readings import Reading, Usage
from metering.verify.run import verify
from tests.reconciliation.test_comparison import CANCELLED, FILES, HEADER, amounts, compare
from tests.reconciliation.test_overtaken import twice
from tests.support.billing import Office
from tests.support.changes import run, write
from tests.support.databases import sqlite_only

EXPORT = "openrouter_activity.csv"
COLUMNS = "generation_id,created_at,cost_total,tokens_prompt,tokens_completion"
ROUTER = {"upstream": "router", "provider": "openrouter", "model": "r"}


def use(office, response_id, tokens_in=1000, tokens_out=100, at="2025-11-13T10:00Z", **fields):
    return office.use(at, tokens_in, tokens_out, upstream_response_id=response_id, **ROUTER | fields)


def plant(office):
    """The model `r` costs what the provider reports, and sells at 4 and 20."""
    office.price("r", side="sell", input="4", output="20", cache_read="1")
    use(office, "gen-equal", reported_cost="0.0030004")
    use(office, "gen-cancelled", 1100, 10, **CANCELLED | {"model": "r", "flags": "hidden_usage"})
    use(office, "gen-dearer", at="2025-11-14T11:00Z", reported_cost="0.003")
    use(office, "gen-lost", at="2025-11-14T12:00Z", reported_cost="0.002")
    use(office, None, 0, 0, status=429, usage_source="none", outcome="upstream_error")


def statement(*rows, columns=COLUMNS):
    return "\n".join([columns, *rows])


def statuses(result):
    return [(match.response_id, match.status) for match in result.requests]


def corrected(office):
    return office.entries(entries.c.kind == "replacement")


def test_an_activity_export_is_reconciled_request_by_request(ledger, office):
    plant(office)
    result = compare(ledger, EXPORT)
    assert statuses(result) == [
        ("gen-cancelled", "different"),
        ("gen-dearer", "different"),
        ("gen-laptop", "only_in_statement"),
        ("gen-lost", "only_in_ledger"),
        ("gen-equal", "equal"),
    ]
    parts = {"rate": "0.00075", "estimated": "0.041377", "bypass": "1.25", "unexplained": "-0.0020004"}
    assert (amounts(result.total.parts), result.total.provider_nanos) == (parts, 1_298_127_000)
    assert (result.scope.name, result.complete) == ("provider openrouter", True)
    assert "cost_cache comes to -0.0009 USD in 1 row" in result.notes[0]
    assert "cost_web_search comes to 0.02 USD in 1 row" in result.notes[1]


def test_a_correction_is_exact_happens_once_and_survives_a_rerate(ledger, office):
    plant(office)
    stale = compare(ledger, EXPORT)
    due = foresee(ledger, stale)
    assert [(tally.requests, tally.amount_changes) for tally in (due, correct(ledger, stale))] == [
        (1, {"acme": 78_700_000})
    ] * 2
    (entry,) = corrected(office)
    assert (entry.usage, entry.usage_source, entry.flags) == (Usage(700, 500, 0, 4000, 2500), "provider", "")
    # 700 tokens at 4, 500 at 1 and 4,000 at 20.
    assert (entry.cost_nanos, entry.amount_nanos, entry.outcome) == (41_377_000, 83_300_000, "client_disconnected")
    after = compare(ledger, EXPORT)
    assert (correct(ledger, stale).requests, correct(ledger, after).requests, rerate(ledger).entries) == (0, 0, 0)
    assert (("gen-cancelled", "equal") in statuses(after), verify(ledger).examples) == (True, [])


@sqlite_only
def test_a_cancelled_stream_through_the_proxy_becomes_exact_in_budgets_and_balances_too(serve, upstream, clock):
    clock("2031-01-15T12:00Z")
    proxy = serve(provider="openrouter", on_disconnect="cancel")
    proxy.api.made("/prices", model="acme/r", side="sell", markup_percent="50", effective_from="2020-01-01")
    budget = proxy.api.made("/budgets", key_id=proxy.key_id, limit="100", period="month", hard=False)["id"]
    chunk = {"id": "gen-1786403070-P09z", "model": "acme/r", "choices": [{"index": 0, "delta": {"content": " word"}}]}
    event = f"data: {json.dumps(chunk)}\n\n".encode()

    async def script(call):
        await call.begin()
        await call.write(b": OPENROUTER PROCESSING\n\n" + event * 5)
        await asyncio.Event().wait()

    upstream.script = script
    proxy.read_then_leave(words=5, model="acme/r")
    counted = proxy.entry()
    assert (counted.outcome, counted.usage_source) == ("client_disconnected", "counted")
    assert counted.upstream_response_id == "gen-1786403070-P09z"

    text = statement("gen-1786403070-P09z,2031-01-15 12:00:00.300,0.040000,14,2000")
    body = {"files": [{"name": "activity.csv", "text": text}]}
    preview = proxy.api.post("/reconciliations/correct?preview=true", json=body).json()
    assert preview["effects"][1] == "Cost changes by +0.04 USD, and what customers pay by +0.06 USD."
    answers = [proxy.api.made("/reconciliations/correct", **body) for _ in range(2)]
    assert [answer["corrected"]["requests"] for answer in answers] == [1, 0]
    assert (answers[0]["gap"], answers[0]["requests"]["counts"]["equal"]) == ("0.000000000", 1)
    assert proxy.api.get(f"/budgets/{budget}").json()["spent"] == "0.060000000"
    assert proxy.api.get("/customers/default/balance").json()["available"] == "-0.060000000"
    assert verify(proxy.ledger).examples == []


def test_two_processes_at_once_correct_each_request_once(ledger, office, cli, tmp_path):
    new = [use(office, f"gen-{number}", 10, 1, model="m", **CANCELLED)[0] for number in range(3)]
    rows = (f"{entry.upstream_response_id},2025-11-13,0.5,10,100" for entry in new)
    (path := tmp_path / "activity.csv").write_text(statement(*rows))
    command = [sys.executable, "-m", "metering", "reconcile", path, "--correct", "--json", "--config", cli.config_path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    answers = [json.loads(process.communicate()[0]) for process in processes]
    assert (sum(answer["corrected"]["requests"] for answer in answers), len(corrected(office))) == (3, 3)


@sqlite_only
def test_a_closed_months_correction_is_booked_and_invoiced_in_the_first_open_one(ledger, office):
    use(office, "gen-1", 1_000_000, 10, model="m", **CANCELLED)
    assert office.invoice("2025-11").subtotal_nanos == 2_000_000_000
    result = compare(ledger, statement("gen-1,2025-11-13,3.5,1000000,100010"))
    assert "1 request is booked and invoiced in 2025-12" in run(ledger, correct_compared, result).notes[-1]
    assert (office.invoice("2025-12").subtotal_nanos, verify(ledger).examples) == (1_000_000_000, [])
    # Our own cost price outranks the provider's cost, as it does for a request that ends well.
    assert amounts(compare(ledger, statement("gen-1,2025-11-13,3.5,1000000,100010")).total.parts) == {"rate": "0.4999"}


@sqlite_only
def test_no_request_is_corrected_by_mistake(ledger, office):
    counted = {"model": "m", **CANCELLED}
    use(office, "gen-elsewhere", **counted | {"upstream": "other", "provider": "openai"})
    use(office, "gen-ours-twice", times=2, **counted)
    (first,) = use(office, "gen-steps", **counted)
    use(office, "gen-steps", parent_request_id=first.request_id, **counted)
    use(office, "gen-reported", model="m")
    for name in ("theirs-twice", "no-cost", "no-tokens", "refund", "too-cached", "long-ago"):
        use(office, f"gen-{name}", **counted)
    rows = [
        f"gen-{name},2025-11-13,1,50,50," for name in ("elsewhere", "ours-twice", "steps", "reported", "theirs-twice")
    ]
    rows += [
        "gen-theirs-twice,2025-11-13,2,50,60,",
        "gen-no-cost,2025-11-13,,50,50,",
        "gen-no-tokens,2025-11-13,0,0,0,",
        "gen-refund,2025-11-13,-1,50,50,",
        "gen-too-cached,2025-11-13,1,50,50,51",
        "gen-long-ago,2025-09-13,1,50,50,",
    ]
    result = compare(ledger, statement(*rows, columns=COLUMNS + ",tokens_cached"), period="2025-11")
    assert (correct(ledger, result).requests, corrected(office)) == (0, [])
    assert result.statuses == {"different": 5, "only_in_statement": 0, "only_in_ledger": 1, "unclear": 8, "equal": 0}
    assert result.total.provider_nanos == 6 * 10**9
    assert "The totals leave out 1 request. The ledger has it under the upstream other." in result.notes
    assert "The totals leave out 1 request. The statement gives no cost." in result.notes


@sqlite_only
def test_overlapping_exports_count_a_request_once_and_midnight_hides_none(ledger, office):
    use(office, "gen-1", at="2025-10-31T23:59:59Z", **CANCELLED)
    use(office, "gen-2", at="2025-11-30T23:59:59Z", reported_cost="1")
    text = statement("gen-1,2025-11-01 00:00:01,0.5,1000,200", "gen-2,2025-12-01 00:00:01,1,1000,100")
    result = compare(ledger, text, text, period="2025-11")
    assert (statuses(result), result.total.provider_nanos) == ([("gen-1", "different")], 500_000_000)
    assert "The files repeat 2 rows exactly. Each request is counted once." in result.notes
    assert correct(ledger, result).requests == 1


@sqlite_only
def test_money_that_no_count_explains_is_flagged_and_never_dropped(ledger, office):
    for number in range(4):
        use(office, f"gen-{number}", **CANCELLED)
    columns = COLUMNS + ",byok_usage_inference,cost_web_search,cost_cache,cost_image_hosting"
    rows = ["0.01,10,10,0.2,,,", "0.03,10,10,,0.02,0.001,", "0.01,10,10,,,,0.5", "0.01,10,10,,0.02,,"]
    result = compare(ledger, statement(*(f"gen-{n},2025-11-13,{row}" for n, row in enumerate(rows)), columns=columns))
    assert "byok_usage_inference comes to 0.20 USD in 1 row. It is added to cost_total" in result.notes[0]
    assert '"cost_image_hosting" seems to hold money, in 1 row, and is not compared' in result.notes[3]
    assert len(run(ledger, correct_compared, result).warnings) == 3
    assert [(entry.cost_nanos, entry.flags, entry.unread) for entry in corrected(office)] == [
        (210_000_000, "", None),
        (30_000_000, "unread_usage", ["cost_cache", "cost_web_search"]),
        (10_000_000, "unread_usage", ["cost_image_hosting"]),
    ]


@sqlite_only
def test_a_journal_record_that_turns_up_later_does_not_undo_a_correction(ledger, office):
    at_ms = office._time("2025-11-13")
    request = Request("req_lost", at_ms, None, "acme", "router", "openrouter", "openai-chat", "m", True, {}, None)
    reading = Reading(Usage(10, output_tokens=5), "counted", response_id="gen-1")
    settled_records.enter(ledger, [Record(request, at_ms + 1, reading=reading, status=200)], [])
    correct(ledger, compare(ledger, statement("gen-1,2025-11-13,0.5,12,900")))
    late = Record(request, at_ms + 9, reading=reading, status=200, outcome="client_disconnected")
    settled_records.enter(ledger, [late], [])
    assert [entry.output_tokens for entry in office.entries()] == [5, -5, 900]


@sqlite_only
def test_a_correction_in_another_currency_is_converted_at_the_rate_of_its_day(new_ledger):
    office = Office(ledger := new_ledger(currency="EUR"))
    for start, rate in (("2025-11-01", "0.8"), ("2025-11-14", "0.9")):
        form = ExchangeRateForm(currency="USD", rate=rate, effective_from=start)
        write(ledger.db, add_exchange_rate, "EUR", ledger.zone, form)
    use(office, "gen-1", **CANCELLED)
    text = statement("gen-1,2025-11-13,0.5,12,900")
    assert correct(ledger, compare(ledger, text)).cost_change_nanos == 400_000_000
    assert statuses(compare(ledger, text)) == [("gen-1", "equal")]


@sqlite_only
def test_what_a_correction_will_close_is_not_booked_by_default_and_counts_twice_if_it_is(ledger, office):
    use(office, "gen-1", 1_000_000, 0, model="m", **CANCELLED)
    result = compare(ledger, statement("gen-1,2025-11-13,2.5,1000000,50000"))
    outcome = run(ledger, book_compared, result, None, "default")
    assert (outcome.result.entries, "Correct the counted requests" in outcome.warnings[0]) == ([], True)
    result = book(ledger, result, ["estimated"]).result
    assert "0.50 USD was booked for estimated requests" in run(ledger, correct_compared, result).warnings[0]
    assert twice(ledger) == {"estimated": "0.5"}


@sqlite_only
def test_a_statement_that_cannot_be_matched_says_why(ledger, office):
    plant(office)
    daily = HEADER + "2025-11-13,r,1,1,1"
    with pytest.raises(Invalid, match="has no request ids"):
        correct(ledger, compare(ledger, daily))
    assert compare(ledger, "generation_id,created_at,date,cost\ngen-1,noon,2025-11-13,1").requests is None
    for texts, message in [
        ([EXPORT, daily], "0.csv lists requests, and 1.csv does not"),
        ([statement(",2025-11-13,1,1,1")], 'row 2, column "generation_id": the id is missing'),
        (["generation_id,created_at,cost_total\ngen-1,2025-11-13,1"], '"tokens_prompt" is missing'),
    ]:
        with pytest.raises(Invalid, match=message):
            compare(ledger, *texts)
    rounded = statement(*(f"gen-{number},2025-11-13,0.0{number},1,1" for number in range(10)), "Total,,0.45,,")
    notes = " ".join(compare(ledger, rounded).notes)
    assert all(words in notes for words in ("is a total", "a spreadsheet may have rounded", "No id of the statement"))


@sqlite_only
def test_the_command_lists_requests_previews_and_corrects(office, cli):
    plant(office)
    printed = cli("reconcile", FILES / EXPORT).out
    assert ["gen-laptop", "only_in_statement", "1.250000000", "1.250000000"] in map(str.split, printed.splitlines())
    assert "--correct gives 1 counted request the provider's own figures." in printed
    assert "By customer: acme +0.0787 USD." in cli("reconcile", FILES / EXPORT, "--correct", "--preview").out
    assert corrected(office) == []
    answer = cli.json("reconcile", FILES / EXPORT, "--correct", "--book")
    assert (answer["corrected"]["amount_change"], Decimal(answer["open"])) == ("0.078700000", 0)
    assert "No request is left to correct." in cli("reconcile", FILES / EXPORT, "--correct").out


@sqlite_only
@pytest.mark.parametrize("booked_before", [False, True])
def test_the_preview_of_correcting_and_booking_shows_the_booking_that_follows(office, cli, tmp_path, booked_before):
    use(office, "gen-1", 1000, 0, model="m", **CANCELLED)
    use(office, "gen-2", 1000, 0, **CANCELLED)
    use(office, "gen-3", reported_cost="0.003")
    rows = "gen-1,2025-11-13,24,10000000,0", "gen-2,2025-11-13,1,5000,0", "gen-3,2025-11-13,0.5,2000,100"
    (path := tmp_path / "activity.csv").write_text(statement(*rows))
    if booked_before:
        cli("reconcile", path, "--book", "--cause", "estimated")
    before = office.entries()
    preview = cli.json("reconcile", path, "--correct", "--book", "--preview")
    assert (office.entries(), "Take that back" in str(preview["warnings"])) == (before, False)
    shown = [Decimal(nanos) for nanos in re.findall(r"a cost of (\S+) USD is booked", str(preview["effects"]))]
    assert shown == [4, *[Decimal("-24.998")] * booked_before, Decimal("0.497")]
    assert "outside the margin" not in preview["effects"][-2]
    cli("reconcile", path, "--correct", "--book")
    booked = [entry for entry in office.entries()[len(before) :] if entry.kind == "adjustment"]
    assert [Decimal(entry.cost_nanos).scaleb(-9) for entry in booked] == shown
    assert booked[-1].flags == ""


@sqlite_only
def test_the_api_pages_and_searches_the_requests_that_differ(office, api):
    plant(office)
    body = {"files": [{"name": EXPORT, "text": (FILES / EXPORT).read_text()}]}

    def listed(**more):
        requests = api.reader().made("/reconciliations", **body, **more)["requests"]
        return [each["upstream_response_id"] for each in requests["data"]], requests["next_offset"]

    assert listed(limit=3) == (["gen-cancelled", "gen-dearer", "gen-laptop"], 3)
    assert (listed(offset=3), listed(search=" LAPTOP ")) == ((["gen-lost"], None), (["gen-laptop"], None))
    assert api.reader().post("/reconciliations/correct", json=body).status_code == 403
