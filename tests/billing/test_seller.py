from tests.support.billing import SELLER
from tests.support.databases import sqlite_only


def test_a_change_keeps_the_other_fields_and_issued_invoices_keep_the_old_seller(office, api, cli):
    assert set(api.get("/seller").json().values()) == {None}
    cli("seller", "set", "--name", " Example GmbH ", "--address", "1 Example Street", "--email", "a@example.com")
    office.spend("2025-11-10", "5")
    number = office.invoice("2025-11").number
    api.patch("/seller", json={"payment_details": "IBAN DE00", "email": None})
    assert cli.json("seller", "show") == {
        "name": "Example GmbH",
        "address": "1 Example Street",
        "country": None,
        "tax_id": None,
        "email": None,
        "payment_details": "IBAN DE00",
        "source": "database",
    }
    cli("seller", "remove")
    assert api.get("/seller").json()["name"] is None
    invoice = api.get(f"/invoices/{number}").json()
    assert (invoice["title"], invoice["seller"]["email"]) == ("Invoice", "a@example.com")


@sqlite_only
def test_a_seller_needs_a_name_and_texts_that_fit(api):
    for change, message in [
        ({"address": "1 Example Street"}, "name is required"),
        ({"name": "  "}, "name is empty"),
        ({"name": "A", "payment_details": "x" * 1001}, "payment_details has 1,001 characters"),
    ]:
        assert api.patch("/seller", json=change).json()["error"]["message"].startswith(message)
    assert api.get("/seller").json()["name"] is None


@sqlite_only
def test_the_settings_take_precedence_so_a_change_is_refused(new_ledger, cli_for):
    cli = cli_for(new_ledger(seller=SELLER))
    for command in ["set", "--name", "Other"], ["remove"]:
        assert "[seller] in the settings file" in " ".join(cli("seller", *command, code=1).err.split())
    assert cli.json("seller", "show") == {**SELLER, "country": None, "source": "settings"}
