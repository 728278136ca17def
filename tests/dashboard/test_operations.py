"""The API, the command line and the dashboard give the same warnings and the same errors."""

import pytest

from metering.dashboard.routing import Screen
from metering.operations.credits import add_credit
from tests.support.databases import sqlite_only

pytestmark = sqlite_only

KEYS = ("/keys", "keys create", "/keys", "create")
PRICES = ("/prices", "prices add", "/prices", "add")
RATES = ("/exchange-rates", "exchange-rates add", "/prices", "exchange-rates-add")


def through_each(api, cli, admin, where, fields):
    route, command, page, action = where
    typed = {name: ",".join(value) if isinstance(value, list) else value for name, value in fields.items()}
    options = [part for name, value in typed.items() for part in (f"--{name.replace('_', '-')}", value)]
    ran = cli(*command.split(), *options, code=None)
    return api.post(route, json=fields).json(), ran.err, admin.words_of(admin.submit(page, action, **typed))


@pytest.mark.parametrize(
    ("where", "fields", "part"),
    [
        (KEYS, {"name": "app", "upstreams": ["opnai"]}, 'no upstream "opnai"'),
        (PRICES, {"model": "m", "output": "10"}, "no input rate"),
    ],
)
def test_a_warning_is_the_same_everywhere(api, cli, admin, where, fields, part):
    answer, printed, page = through_each(api, cli, admin, where, fields)
    (warning,) = answer["warnings"]
    assert part in warning and printed == f"Warning: {warning}\n" and warning in page


@pytest.mark.parametrize(
    ("where", "fields", "field", "fault"),
    [
        (KEYS, {"name": "app", "max_concurrent": -1}, "max_concurrent", ": Expected a whole number >= 1."),
        (KEYS, {"name": "app", "customer_id": "nobody"}, "", 'There is no customer "nobody".'),
        (RATES, {"currency": "EUR", "rate": "0"}, "rate", ": must be above zero."),
    ],
)
def test_an_error_is_the_same_everywhere(api, cli, admin, where, fields, field, fault):
    answer, printed, page = through_each(api, cli, admin, where, fields)
    assert (answer["error"]["message"], printed) == (field + fault, f"metering: {field}{fault}\n")
    assert fault in page


def test_an_empty_option_never_widens_what_is_created(cli):
    assert "customer_id is empty" in cli("tokens", "create", "--name", "portal", "--customer", "", code=1).err
    assert "secret must have" in cli("keys", "create", "--name", "app", "--secret", "", code=1).err


def test_values_are_read_as_scripts_send_them(cli, admin):
    assert cli.json("customers", "create", "acme", "--email", "")["email"] is None
    assert cli.json("keys", "create", "--name", "app", "--model", "a,\tb\r")["models"] == ["a", "b"]
    hook = cli.json("webhooks", "create", "--url", "https://example.com/h", "--event", "invoice.issued balance.low")
    assert hook["events"] == ["balance.low", "invoice.issued"]
    admin.done("/customers", "create", id="postpaid", prepaid="false")
    assert cli.json("customers", "show", "postpaid")["prepaid"] is False


def test_a_generated_form_has_a_new_idempotency_key_each_time_it_is_shown(database):
    screen = Screen("/customers/{id}", "token", None)
    screen.offer(add_credit)
    keys = [
        field.value
        for _ in range(2)
        for form in screen.generated_forms()
        for field in form.fields
        if field.name == "id"
    ]
    assert len(set(keys)) == 2
