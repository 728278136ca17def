from prometheus_client.parser import text_string_to_metric_families

from metering.ledger.records import Record, Request
from metering.server.metrics import MAX_UNREAD_FIELDS, Gauges, Metrics
from metering.usage.readings import Reading
from tests.support.databases import sqlite_only
from tests.support.sockets import wait_for


def counts(text, name):
    (family,) = (each for each in text_string_to_metric_families(text) if each.name == name)
    return {label: sample.value for sample in family.samples for label in sample.labels.values()}


def test_an_upstream_cannot_make_labels_without_end():
    metrics = Metrics("worker", None)
    request = Request("req", 0, "key", "default", "u", None, "openai-chat", "m", False, {}, None)
    for number in range(MAX_UNREAD_FIELDS + 9):
        metrics.count(Record(request, 0, Reading(unread=('usage."a"', f"usage.n{number}")), outcome="completed"))
    found = counts(metrics.render(Gauges(0, 0, 0, 0, 0, True)).decode(), "metering_unread_usage")
    assert (len(found), found['usage."a"'], found["other"]) == (MAX_UNREAD_FIELDS + 1, MAX_UNREAD_FIELDS + 9, 10)


@sqlite_only
def test_a_partly_priced_request_is_counted(proxy):
    def flags():
        return counts(proxy.api.get(f"{proxy.url}/metrics").text, "metering_flagged_entries")

    proxy.api.made("/prices", model="m", input="2", effective_from="2021-01-01")
    proxy.call()
    wait_for(lambda: flags()["partly_priced"])
    assert (flags()["partly_priced"], flags()["unread_usage"]) == (1, 0)
