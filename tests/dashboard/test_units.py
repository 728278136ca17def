"""Named units in the dashboard: their prices, and importing their events."""

from tests.support.databases import sqlite_only


def upload(text):
    return {"file": ("file.csv", text.encode())}


def test_the_downloaded_price_book_imports_again_here_or_elsewhere(api, admin, new_ledger, api_for, site_for):
    since = {"effective_from": "2026-01-01T10:30:00.250Z"}
    admin.done("/prices", "add", model="gpu", region="eu", units="gpu_seconds=0.004\r\npages = 1.125\r\n")
    assert "gpu_seconds $0.004, pages $1.125" in admin.words("/prices") and "region eu" in admin.words("/prices")
    api.made("/prices", model="@cf/llama", input="1.125", cache_write_1h="4", currency="EUR", **since)
    api.made("/prices", model="@cf/llama", input="2", **since)
    api.made("/prices/3/withdraw", effective_from="2026-02-01")
    api.made("/prices", model="*", side="sell", customer_id="default", markup_percent="-10", **since)
    api.made("/prices", model="m", upstream="u", service_tier="flex", above_input_tokens=1000, output="3", **since)
    api.made("/prices", model="mistake", input="9")
    api.made("/prices/6/withdraw")
    book = upload(admin.page("/prices?csv=prices").text)
    assert "Added 0 prices; 6 unchanged" in admin.done("/prices", "import", files=book)

    other = api_for(new_ledger())
    elsewhere = site_for(other.ledger)(other.secret)
    assert "Added 5 prices" in elsewhere.done("/prices", "import", files=book)
    assert "Added 0 prices" in elsewhere.done("/prices", "import", files=book)
    copied, original = (
        [each | {"created_at": 0} for each in one.get("/prices").json()["data"]] for one in (other, api)
    )
    assert copied == original[:5]


@sqlite_only
def test_every_warning_about_a_price_is_shown_whole(admin):
    words = admin.done("/prices", "add", model="*", upstream="nowhere", units="image=1, file_search=2")
    assert "nowhere" in words and 'Did you mean "file_searches"?' in words and 'Did you mean "images"?' in words


@sqlite_only
def test_events_are_previewed_and_then_entered_once(api, admin):
    admin.done("/prices", "add", model="gpu", units="gpu_seconds=0.004", effective_from="2026-01-01")
    key_id = api.key().key_id
    text = f"id,key_id,model,started_at,gpu_seconds,units.pages\na,{key_id},gpu,2026-03-01,1250.5,2\n"
    refused = admin.submit("/events", "preview", files=upload(f"{text}b,{key_id},gpu,2026-03-01,-1,\n"))
    assert refused.status_code == 400 and "row 3: gpu_seconds must be from 0" in admin.words_of(refused)

    preview = admin.submit("/events", "preview", files=upload(text))
    for said in "1,250.5 gpu_seconds, 2 pages", "$5.00 partly priced", 'no rate for "pages"', "Import 1 event":
        assert said in admin.words_of(preview)
    assert api.get("/entries").json()["data"] == []
    carried = admin.value_of(preview, "carried")
    assert "gpu_seconds=1250.5" in admin.submit("/events?csv=events", "preview", carried=carried).text
    assert "Entered 1 event for $5.00, and skipped 0." in admin.done("/events", "import", carried=carried)
    assert "Entered 0 events for $0.00, and skipped 1." in admin.done("/events", "import", carried=carried)
    assert "Nothing in this file is new" in admin.done("/events", "preview", carried=carried)
    for path in "/usage?period=2026-03", "/requests", "/requests/1":
        assert "1,250.5 gpu_seconds, 2 pages" in admin.words(path)
    assert "Units" not in admin.words("/usage?period=2026-04")
