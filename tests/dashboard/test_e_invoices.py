"""Countries and a document's XML, in the API, the commands and the pages."""

import io

import pypdf
import pytest

from metering.billing.omissions import omissions_of_months
from metering.core.config import load_config
from metering.core.errors import Invalid
from tests.support.billing import SELLER, Office
from tests.support.databases import sqlite_only


@pytest.fixture
def office(ledger, api, clock):
    clock("2025-12-03T09:00:00Z")
    api.patch("/seller", json=SELLER)
    office = Office(ledger, name="Acme Ltd", address="2 Quay Road", tax_percent="19")
    office.spend("2025-11-10", "100")
    return office


def test_a_country_is_checked_and_kept_in_capitals(api, cli):
    assert api.made("/customers", id="acme", country=" ie")["country"] == "IE"
    assert api.post("/customers", json={"id": "acme", "country": "Ie"}).status_code == 200
    assert cli.json("customers", "update", "acme", "--country", "fr")["country"] == "FR"
    assert cli.json("seller", "set", "--name", "Us", "--country", "de")["country"] == "DE"
    for path, kept in ("/customers/acme", "FR"), ("/seller", "DE"):
        for wrong, way_out in ("UK", "Write GB."), ("germany", "Write DE."), ("ZZ", "such as DE"), ("ß", "such as DE"):
            response = api.patch(path, json={"country": wrong})
            assert response.status_code == 400 and way_out in response.json()["error"]["message"]
        assert api.patch(path, json={"email": "a@example.com"}).json()["country"] == kept
        assert api.patch(path, json={"country": None}).json()["country"] is None


def test_the_settings_check_the_sellers_country(tmp_path):
    (path := tmp_path / "metering.toml").write_text('[seller]\nname = "Us"\ncountry = "de"')
    assert load_config(path).seller.country == "DE"
    path.write_text('[seller]\nname = "Us"\ncountry = "DEU"')
    with pytest.raises(Invalid, match=r"seller\.country: .DEU. is not a country code"):
        load_config(path)


@sqlite_only
def test_everyone_gets_the_same_xml_with_the_countries_of_the_day_of_issue(office, api, cli, admin, site, tmp_path):
    admin.done("/seller", "save", **admin.form("/seller", "save") | {"country": "de"})
    api.patch("/customers/acme", json={"country": "ie"})
    office.invoice("2025-11")
    api.patch("/customers/acme", json={"country": "FR"})

    response = api.reader("acme").get("/invoices/INV-000001/xml")
    assert response.headers["content-disposition"] == 'attachment; filename="INV-000001.xml"'
    assert b"<cbc:IdentificationCode>IE<" in response.content
    assert api.reader("default").get("/invoices/INV-000001/xml").status_code == 404
    cli("invoices", "xml", "INV-000001", "-o", str(tmp_path / "one.xml"))
    assert (tmp_path / "one.xml").read_bytes() == response.content
    customer = site(api.reader("acme").secret)
    (link,) = (each for each in customer.links_of(customer.page("/invoices/INV-000001")) if each.endswith("/xml"))
    assert customer.page(link).content == response.content
    printed = pypdf.PdfReader(io.BytesIO(api.get("/invoices/INV-000001/pdf").content)).pages[0].extract_text()
    assert "Country: DE" in printed and "Country: IE" in printed


@sqlite_only
def test_a_draft_warns_only_once_a_country_is_set(office, api, admin):
    def lacking():
        return [each.code for each in omissions_of_months(office.ledger, ["2025-11"])]

    assert lacking() == []
    assert "It will have no XML" in admin.words("/customers/acme/drafts/2025-11")
    api.patch("/customers/acme", json={"country": "IE"})
    assert lacking() == ["xml_seller"]
    api.patch("/seller", json={"country": "DE"})
    assert lacking() == []
    assert "XML" not in admin.words("/customers/acme/drafts/2025-11")
    api.patch("/customers/acme", json={"country": None})
    assert lacking() == ["xml_buyer"]
    for page in "/periods/2025-11", "/customers/acme/drafts/2025-11":
        words = admin.words(page)
        assert 'The XML for "acme" will be refused' in words and words.count("The buyer has no country") == 1


@sqlite_only
def test_a_currency_with_three_decimals_is_warned_of(new_ledger):
    ledger = new_ledger(seller=SELLER | {"country": "KW"}, currency="KWD")
    Office(ledger, name="Acme Ltd", address="2 Quay Road", country="KW").spend("2025-11-10", "1")
    assert [each.code for each in omissions_of_months(ledger, ["2025-11"])] == ["xml_decimals"]


@sqlite_only
def test_a_document_that_lacks_a_country_is_refused_and_the_months_others_are_written(
    office, api, cli, admin, site, tmp_path
):
    api.patch("/seller", json={"country": "DE"})
    office.customer("globex", country="US")
    office.spend("2025-11-10", "1", customer_id="globex")
    api.made("/periods/2025-11/close")
    api.made("/periods/2025-11/invoices")

    response = api.get("/invoices/INV-000001/xml")
    assert (response.status_code, response.json()["error"]["code"]) == (409, "xml_unavailable")
    said = cli("invoices", "xml", "--period", "2025-11", "-o", str(tmp_path / "xml"), code=1).err
    assert "The buyer has no country" in " ".join(said.split()) and "1 document of 2" in said
    assert [path.name for path in (tmp_path / "xml").iterdir()] == ["INV-000002.xml"]
    own, customers = admin.words("/invoices/INV-000001"), site(api.reader("acme").secret).words("/invoices/INV-000001")
    assert "The buyer has no country" in own and "The buyer has no country" in customers
    assert "metering customers update" in own and "metering customers update" not in customers
    assert "Download XML" not in own + customers
