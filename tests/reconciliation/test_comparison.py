import random
from decimal import Decimal
from pathlib import Path

import pytest

from metering.core.errors import Conflict, Invalid
from metering.ledger.rerate import rerate
from metering.ledger.tables import entries
from metering.pricing.exchange import ExchangeRateForm, add_exchange_rate
from metering.reconciliation import book, reconcile_files
from tests.support.billing import Office
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.wire import WIRES

FILES = Path(__file__).with_name("files")
HEADER = "date,model,input_tokens,output_tokens,cost\n"
CANCELLED = {"usage_source": "counted", "outcome": "client_disconnected"}

PLANTED = HEADER + (
    "2025-11-01,m,1000000,100000,3.00\n"
    "2025-11-02,dear,1000000,100000,3.75\n"  # Our price is a fifth too low.
    "2025-11-03,m,1500000,150000,4.50\n"  # A third of it went round the proxy.
    "2025-11-04,m,1010000,140100,3.421\n"  # Ten cancelled streams ran on for 4,000 tokens each.
    "2025-11-05,new,200000,10000,0.70\n"
    "2025-11-30,other,1000,100,0.02\n"
)


def plant(office):
    office.price("dear", input="2", output="10")
    for day, model in (("01", "m"), ("02", "dear"), ("03", "m"), ("04", "m")):
        office.use(f"2025-11-{day}T12:00Z", 100_000, 10_000, times=10, model=model, upstream="u")
    office.use("2025-11-04T12:00Z", 1_000, 10, times=10, upstream="u", **CANCELLED)
    office.use("2025-11-05T12:00Z", 200_000, 10_000, model="new", upstream="u")
    office.use("2025-11-06T12:00Z", status=429, usage_source="none", outcome="upstream_error", upstream="u")


def compare(ledger, *texts, **options):
    files = [
        (f"{place}.csv", (FILES / t).read_bytes() if t.endswith(".csv") else t.encode())
        for place, t in enumerate(texts)
    ]
    return reconcile_files(ledger, files, **options)


def amounts(parts):
    return {cause: f"{Decimal(nanos).scaleb(-9).normalize():f}" for cause, nanos in parts.items() if nanos}


def test_each_planted_difference_is_found_under_its_cause(ledger, office):
    plant(office)
    result = compare(ledger, PLANTED)
    assert amounts(result.total.parts) == {"rate": "0.75", "estimated": "0.4", "unpriced": "0.7", "bypass": "1.52"}
    assert (result.total.provider_nanos, result.total.ledger_nanos) == (15_391_000_000, 12_021_000_000)
    assert (result.complete, result.notes, result.scope.name) == (True, (), "upstream u")


@sqlite_only
@pytest.mark.parametrize("seed", range(3))
def test_no_money_is_lost_on_either_side_whatever_the_files_hold(ledger, office, seed):
    dice = random.Random(seed)
    office.price("s", input="0.7", output="3", web_search="0.01", request="0.001")
    kinds = [{}, CANCELLED, {"details": {"web_searches": 2}}, {"reported_cost": "0.0123"}, {"flags": "usage_unknown"}]
    for _ in range(25):
        tokens = [dice.choice([0, dice.randrange(10**6)]) for _ in range(2)]
        office.use(f"2025-11-0{dice.randint(1, 3)}", *tokens, model=dice.choice("msx"), **dice.choice(kinds))
    recorded = sum(entry.cost_nanos or 0 for entry in office.entries())

    def file(*columns):
        columns = [*dice.choice([["model"], ["model"], []]), *columns]
        rows = [
            {"date": f"2025-11-0{day}", "model": dice.choice(["m", "s", "x", "y", "web search", ""])}
            | {name: dice.choice([0, dice.randrange(9), dice.randrange(10**6)]) for name in columns if name != "model"}
            for day in (1, 3, *dice.choices((1, 2, 3), k=6))
        ]
        lines = [["date", *columns], *([str(row[name]) for name in ("date", *columns)] for row in rows)]
        return "\n".join(map(",".join, lines)), sum(row.get("cost", 0) for row in rows)

    for _ in range(30):
        counts = dice.choice(
            [["tokens"], ["input_tokens", "output_tokens"], ["requests", "input_tokens", "output_tokens"]]
        )
        files = dice.choice([[file(*counts, "cost")], [file(*counts), file("cost")], [file("cost")]])
        total = compare(ledger, *(text for text, _ in files)).total
        assert total.provider_nanos == sum(cost for _, cost in files) * 10**9
        assert abs(total.ledger_nanos - recorded) <= 3  # A day's searches and tokens are rounded apart.
        assert sum(total.parts.values()) == total.gap_nanos


@sqlite_only
def test_a_stream_that_its_client_left_explains_the_providers_extra_tokens(proxy, upstream, clock):
    clock("2031-01-15T12:00Z")
    upstream.streams(words=2_000, gap_s=0.02, usage=None)
    proxy.read_then_leave(WIRES["openai-chat"], words=5)
    entry = proxy.entry()
    cost = Decimal(entry.cost) + Decimal("0.0003")
    row = f"2031-01-15,{entry.model},{entry.uncached_input_tokens},{entry.output_tokens + 30},{cost}"
    assert amounts(compare(proxy.ledger, HEADER + row).total.parts) == {"estimated": "0.0003"}


@sqlite_only
def test_causes_that_share_a_model_and_a_day_are_told_apart(ledger, office):
    office.use("2025-11-04", 100_000, 10_000, times=10)
    office.use("2025-11-04", 1_000, 10, times=10, **CANCELLED)
    # At 2.50 and 12.50: the ledger's tokens, 40,000 unseen ones, and five requests that went round the proxy.
    result = compare(ledger, HEADER + "2025-11-04,m,1510000,190100,6.15125")
    assert amounts(result.total.parts) == {"rate": "0.75525", "estimated": "0.5", "bypass": "1.875"}
    assert "share a model on 2025-11-04" in result.notes[-1]


@sqlite_only
@pytest.mark.parametrize(
    ("row", "parts"),
    [
        ("3,300000,30000,0.90", {"estimated": "0.3"}),
        ("4,400000,40000,1.20", {"estimated": "0.3", "bypass": "0.3"}),
        ("2,200000,20000,0.60", {}),
    ],
)
def test_a_request_of_unknown_usage_explains_one_requests_worth(ledger, office, row, parts):
    office.use("2025-11-04", 100_000, 10_000, times=2)
    office.use("2025-11-04", usage_source="none", outcome="upstream_error", flags="usage_unknown")
    result = compare(ledger, f"date,model,requests,input_tokens,output_tokens,cost\n2025-11-04,m,{row}")
    assert amounts(result.total.parts) == parts


@sqlite_only
@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("date,model,tokens,cost\n2025-11-04,m,2200000,6.00", {"bypass": "3"}),
        ("date,model,tokens,cost\n2025-11-04,m,1100000,3.30", {"rate": "0.3"}),
        ("date,tokens,cost\n2025-11-04,1100000,3.30", {"rate": "0.3"}),
        ("date,model,cost\n2025-11-04,m,3.30", {"unexplained": "0.3"}),
        ("date,cost\n2025-11-04,3.30", {"unexplained": "0.3"}),
        ("date,model,input_tokens,output_tokens\n2025-11-04,m,1000000,200000", {"bypass": "1"}),
        ("date,model,input_tokens,output_tokens\n2025-11-04,m,1000000,100000\n2025-11-05,m,0,1000", {"bypass": "0.01"}),
        ("date,model,requests,input_tokens,output_tokens\n2025-11-04,m,1,1000000,200000", {"unexplained": "1"}),
        (HEADER + "2025-11-04,m,500000,50000,1.50", {"unexplained": "-1.5"}),
    ],
)
def test_a_thinner_file_names_only_the_causes_that_it_shows(ledger, office, text, parts):
    office.use("2025-11-04", 1_000_000, 100_000)
    assert amounts(compare(ledger, text).total.parts) == parts


@sqlite_only
def test_a_cost_for_the_whole_day_is_set_against_the_usage_at_our_rates(ledger, office):
    office.use("2025-11-04", 1_000_000, 100_000)
    usage = "date,model,input_tokens,output_tokens\n2025-11-04,m,2000000,100000"
    result = compare(ledger, usage, "date,cost\n2025-11-04,5.50")
    assert (amounts(result.total.parts), result.total.provider_nanos) == ({"rate": "0.5", "bypass": "2"}, 5_500_000_000)


@sqlite_only
def test_rounding_to_cents_is_not_taken_for_another_rate(ledger, office):
    office.use("2025-11-04", 1_001_000, 100_000)
    assert amounts(compare(ledger, HEADER + "2025-11-04,m,1001000,100000,3.00").total.parts) == {
        "unexplained": "-0.002"
    }


@sqlite_only
@pytest.mark.parametrize(
    ("names", "upstream", "model", "bypass"),
    [
        (["openai_cost.csv"], "openai", "gpt-4o", "0.05708"),
        (["openai_cost.csv", "openai_usage.csv"], "openai", "gpt-4o-2024-08-06", "0.05708"),
        (["anthropic_usage.csv", "anthropic_cost.csv"], "anthropic", "claude-sonnet-4-5-20250929", "0.05"),
    ],
)
def test_the_providers_own_files_choose_their_upstream(ledger, office, names, upstream, model, bypass):
    office.price(model, input="2", output="8", cache_read="0.2")
    office.use("2025-11-13", 1_000_000, 100_000, cache_read_tokens=500_000, model=model, upstream=upstream)
    office.use("2025-11-13", 1_000_000, upstream="elsewhere")
    assert amounts(compare(ledger, *names).total.parts) == {"rate": "0.2", "bypass": bypass}


@sqlite_only
def test_batch_jobs_at_half_price_are_bypass_traffic_and_not_another_rate(ledger, office):
    office.use("2025-11-13", 1_000_000, upstream="openai")
    usage = "start_time,model,batch,num_model_requests,input_tokens\n1762992000,m,False,1,1000000\n"
    usage += "1762992000,m,True,9,4000000"
    cost = 'start_time,amount_value,line_item\n1762992000,2,"m, input"\n1762992000,4,"batch api | m, input"'
    assert [(row.model, amounts(row.parts)) for row in compare(ledger, usage, cost).rows] == [
        ("m", {}),
        ("m (batch)", {"bypass": "4"}),
    ]
    office.price("m", service_tier="batch", input="1")
    office.use("2025-11-13", 4_000_000, upstream="openai", service_tier="batch", usage_source="imported")
    assert amounts(compare(ledger, usage, cost).total.parts) == {}


@sqlite_only
def test_searches_are_compared_apart_only_if_the_provider_lists_them_apart(ledger, office):
    office.price("s", input="2", output="10", web_search="0.01")
    office.use("2025-11-13", 1_000_000, model="s", details={"web_searches": 3}, times=2, upstream="anthropic")
    usage = "usage_date_utc,model_version,usage_input_tokens_no_cache,web_search_count\n2025-11-13,s,2000000,6"
    cost = "usage_date_utc,model,token_type,cost_usd,cost_type\n2025-11-13,s,input_no_cache,4,token\n"
    cost += "2025-11-13,--,--,0.09,web_search"
    assert [(row.model, amounts(row.parts)) for row in compare(ledger, usage, cost).rows] == [
        ("s", {}),
        ("web search", {"rate": "0.03"}),
    ]
    assert amounts(compare(ledger, HEADER + "2025-11-13,s,2000000,0,4.06").total.parts) == {}


def test_days_are_utc_days_of_starting_whatever_the_zone_and_the_month_of_booking(new_ledger):
    office = Office(new_ledger(timezone="Asia/Tokyo"))
    office.spend("2025-11-10", "1")
    office.invoice("2025-11")
    office.spend("2025-11-30T23:59:59Z", "2")
    office.spend("2025-11-20T00:00Z", "4")
    office.spend("2025-12-01T00:00Z", "8")
    result = compare(office.ledger, "date,model,cost\n2025-11-09,m,1\n2025-11-20,m,4\n2025-11-30,m,2")
    assert [(row.day.day, row.gap_nanos) for row in result.rows] == [(9, 0), (20, 0), (30, 0)]


def test_costs_go_back_through_the_exchange_rate_that_they_came_in_by(new_ledger):
    ledger = new_ledger(currency="EUR")
    office = Office(ledger)
    office.price("m", currency="USD", input="2", output="10")
    for start, rate in (("2025-11-01", "0.8"), ("2025-11-04T12:00Z", "0.9")):
        write(
            ledger.db,
            add_exchange_rate,
            "EUR",
            ledger.zone,
            ExchangeRateForm(currency="USD", rate=rate, effective_from=start),
        )
    office.spend("2025-11-04T06:00Z", "2")
    office.spend("2025-11-04T18:00Z", "2")
    text = HEADER + "2025-11-04,m,2000000,0,5.00"
    with pytest.raises(Invalid, match="USD or EUR"):
        compare(ledger, text)
    with pytest.raises(Invalid, match="no exchange rate"):
        compare(ledger, text, currency="GBP")
    result = compare(ledger, text, currency="usd")
    assert (result.currency, amounts(result.total.parts)) == ("USD", {"rate": "1"})
    assert [entry.cost_nanos for entry in book(ledger, result).entries] == [900_000_000]


@sqlite_only
def test_a_file_for_part_of_the_month_says_so_and_cannot_be_booked(ledger, office):
    plant(office)
    result = compare(ledger, "".join(PLANTED.splitlines(keepends=True)[:3]))
    assert result.notes == (
        "The statement covers only part of 2025-11: 2025-11-01 to 2025-11-02. "
        "The ledger's requests on the other days, which cost 6.02 USD, are not compared.",
    )
    assert (result.complete, amounts(result.total.parts)) == (False, {"rate": "0.75"})
    with pytest.raises(Invalid, match="leaves out days"):
        book(ledger, result)


@sqlite_only
@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([PLANTED, PLANTED], {}, "0.csv and 1.csv both give the cost of m on 2025-11-01"),
        ([PLANTED, "date,cost\n2025-11-02,1"], {}, "both give the cost of every model"),
        (["openai_cost.csv", "anthropic_usage.csv"], {}, "different providers"),
        ([PLANTED + "2025-12-01,m,1,1,1"], {}, "Name the period"),
        ([PLANTED], {"period": "2025-10"}, "no day in 2025-10"),
        ([PLANTED], {}, "those used in 2025-11 are: u, v"),
        ([PLANTED], {"upstream": "w"}, 'no upstream "w"'),
        ([PLANTED], {"provider": "openai"}, 'No upstream has the provider "openai"'),
        (["openai_cost.csv"], {"currency": "EUR", "upstream": "u"}, "is in USD"),
    ],
)
def test_a_comparison_that_would_mislead_is_refused(ledger, office, texts, options, message):
    office.spend("2025-11-01", "1", upstream="u")
    office.spend("2025-11-01", "1", upstream="v")
    with pytest.raises(Invalid, match=message):
        compare(ledger, *texts, **options)


def test_a_difference_is_booked_once_and_shows_as_booked(ledger, office):
    plant(office)
    stale = compare(ledger, PLANTED)
    (entry,) = book(ledger, stale, ["bypass"]).entries
    assert (entry.cost_nanos, entry.amount_nanos, entry.category, entry.upstream) == (1_520_000_000, 0, "true_up", "u")
    assert len(book(ledger, stale).entries) == 3
    assert book(ledger, stale).entries == []
    after = compare(ledger, PLANTED)
    assert (after.booked, amounts(after.open)) == (stale.total.parts, {})
    assert sum(entry.cost_nanos or 0 for entry in office.entries()) == after.total.provider_nanos


def test_a_booking_is_taken_back_once_rerating_has_closed_the_gap(ledger, office):
    plant(office)
    book(ledger, compare(ledger, PLANTED), ["rate"])
    invoice = office.invoice("2025-11", force=True)
    assert invoice.subtotal_nanos == 12_020_000_000
    office.price("dear", input="2.5", output="12.5")
    rerate(ledger)
    result = compare(ledger, PLANTED)
    assert (result.total.parts["rate"], result.open["rate"]) == (0, -750_000_000)
    book(ledger, result, ["rate"])
    assert [entry.cost_nanos for entry in office.entries(entries.c.kind == "adjustment")] == [750_000_000, -750_000_000]


@sqlite_only
def test_a_month_is_not_booked_both_for_a_provider_and_for_one_of_its_upstreams(new_ledger):
    upstreams = [{"name": name, "base_url": "http://127.0.0.1/v1", "provider": "xai"} for name in "uv"]
    office = Office(new_ledger(upstreams=upstreams))
    office.spend("2025-11-01", "2", upstream="u")
    text = HEADER + "2025-11-01,m,1000000,0,3"
    book(office.ledger, compare(office.ledger, text, provider="xAI"))
    with pytest.raises(Conflict, match="was booked for provider x-ai"):
        book(office.ledger, compare(office.ledger, text, upstream="u"))


@sqlite_only
def test_neither_an_unfinished_month_nor_a_usage_report_is_booked(ledger, office, clock):
    plant(office)
    with pytest.raises(Invalid, match="has no costs"):
        book(ledger, compare(ledger, "date,model,tokens\n2025-11-01,m,1\n2025-11-30,m,1"))
    clock("2025-11-30T23:00Z")
    with pytest.raises(Conflict, match="has not ended"):
        book(ledger, compare(ledger, PLANTED))


@sqlite_only
def test_the_command_prints_the_causes_and_books_them(office, cli, tmp_path):
    plant(office)
    (path := tmp_path / "bill.csv").write_text(PLANTED)
    printed = [line.split() for line in cli("reconcile", path, "--days").out.splitlines()]
    assert ["Gap", "3.3700", "0.0000", "3.3700"] in printed
    assert ["2025-11-02", "dear", "3.7500", "3.0000", "0.7500", "0.7500", *["0.0000"] * 4] in printed
    assert cli.json("reconcile", path, "--book", "--cause", "rate")["open"] == "2.620000000"
    assert "Nothing is left to book." in cli("reconcile", path, "--book", "--cause", "rate").out
    assert "not one of rate" in cli("reconcile", path, "--book", "--cause", "all", code=1).err
    assert "files, or --api" in cli("reconcile", code=1).err


@sqlite_only
def test_only_those_who_see_costs_reconcile_and_only_admins_book(office, api):
    plant(office)
    body = {"files": [{"name": "bill.csv", "text": PLANTED}]}
    assert api.reader().made("/reconciliations", **body)["gap"] == "3.370000000"
    assert api.reader("acme").post("/reconciliations", json=body).status_code == 403
    assert api.reader().post("/reconciliations/book", json=body).status_code == 403
    assert api.made("/reconciliations/book", **body)["open"] == "0.700000000"  # The unpriced model waits for a rerate.


@sqlite_only
@pytest.mark.parametrize(
    ("rows", "parts"),
    [
        ("2025-11-01,m,1000000,100000,3.50\n", {}),
        ("2025-11-01,m,1000000,100000,4.25\n", {"rate": "0.75"}),
        ("2025-11-01,m,1000000,100000,3.00\n", {"unexplained": "-0.5"}),
        ("2025-11-01,m,1000000,100000,3.00\n2025-11-01,File search tool calls,,,0.50\n", {}),
    ],
)
def test_fees_for_units_are_not_taken_for_another_rate_of_tokens(ledger, office, rows, parts):
    office.price("m", "2025-01-01", input="2", output="10", units={"file_searches": "0.0025"})
    office.use("2025-11-01", 1_000_000, 100_000, units={"file_searches": "200"}, upstream="u")
    assert amounts(compare(ledger, HEADER + rows).total.parts) == parts


def test_entries_of_only_units_and_further_entries_are_not_bypass_traffic(ledger, office):
    office.price("speech", units={"characters": "0.00001"})
    office.use("2025-11-01", model="speech", units={"characters": "50000"}, upstream="u")
    office.use("2025-11-01", model="video", units={"video_seconds": "8"}, upstream="u")
    for model in ("m", "new"):
        office.use("2025-11-01", 500_000, model=model, parent_request_id="req_1", upstream="u")
    rows = ("speech,,,0.50", "video,,,4.00", "m,500000,0,1.00", "new,500000,0,2.00")
    result = compare(ledger, HEADER + "".join(f"2025-11-01,{row}\n" for row in rows))
    assert amounts(result.total.parts) == {"unpriced": "6"}


@sqlite_only
@pytest.mark.parametrize("counted", [500_000, 1_000_000])
def test_waived_tokens_leave_no_gap_whether_or_not_the_statement_counts_them(ledger, office, counted):
    office.use("2025-11-01", 500_000, upstream="u")
    office.use("2025-11-01", 500_000, upstream="u", flags="waived")
    assert amounts(compare(ledger, f"{HEADER}2025-11-01,m,{counted},0,1.00\n").total.parts) == {}


@sqlite_only
def test_classes_of_token_that_a_statement_lacks_are_compared_within_their_totals(ledger, office):
    office.price("m", "2025-01-01", input="2", output="10", input_image="4", cache_write="3", cache_write_12h="6")
    details = {"input_image_tokens": 500_000, "cache_write_12h_tokens": 500_000}
    office.use("2025-11-01", 1_000_000, cache_write_tokens=1_000_000, details=details, upstream="u")
    statement = "date,model,input_tokens,cache_write_tokens,output_tokens,cost\n2025-11-01,m,2000000,1000000,0,7.50\n"
    assert amounts(compare(ledger, statement).total.parts) == {}
