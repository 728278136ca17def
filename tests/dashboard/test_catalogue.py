"""The page of list prices."""

import json

from tests.support.catalogues import model, provider
from tests.support.databases import sqlite_only
from tests.support.pricing import request, settle


@sqlite_only
def test_an_admin_uploads_list_prices_sees_what_changed_and_goes_back(ledger, admin):
    settle(ledger, request(model="gpt-4o", upstream="openai", provider="openai"))
    data = json.dumps([provider(model("gpt-4o"))])
    refused = admin.submit("/catalogue", "update", files={"file": ("prices.json", data[:-5])})
    assert refused.status_code == 400 and "the catalogue is as it was" in refused.text
    words = admin.done("/catalogue", "update", files={"file": ("prices.json", data)})
    assert "gpt-4o (openai): changed Was: input 2.5," in words and "Now: input 2." in words
    assert "Source prices.json" in admin.words("/catalogue")
    assert "Source genai-prices" in admin.done("/catalogue", "reset")
