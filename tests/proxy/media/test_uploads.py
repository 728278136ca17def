import gzip
import socket

import httpx
import pytest

from tests.proxy.calls import code_of
from tests.support.forms import FORM_TYPE, form, part
from tests.support.media import SPOKEN, images, plain, wav
from tests.support.sockets import wait_for

PATH = "audio/transcriptions"
FILE, MODEL = part("file", wav(100), "a.wav"), part("model", "whisper-1")
TRANSCRIPT = plain(text=SPOKEN, usage={"type": "duration", "seconds": 100})


@pytest.mark.parametrize("body", [form(MODEL, FILE), form(FILE, MODEL)], ids=["model first", "model last"])
@pytest.mark.parametrize("chunked", [False, True], ids=["with a length", "chunked"])
def test_an_upload_larger_than_a_body_arrives_untouched(user, upstream, body, chunked):
    upstream.answers(TRANSCRIPT)
    answer = user.send(PATH, iter([body]) if chunked else body, **{"x-metering-tags": "team=voice"})
    (call,) = upstream.calls
    assert (answer.content, call.headers["content-type"], call.body == body) == (TRANSCRIPT, FORM_TYPE.decode(), True)
    assert (user.charged(), user.entry().tags) == (("0.01", {"audio_seconds": "100"}, []), {"team": "voice"})


def test_a_compressed_form_is_decoded(user, upstream):
    upstream.answers(TRANSCRIPT)
    body = form(part("file", wav(50), "a.wav"), MODEL)
    assert user.send(PATH, gzip.compress(body), **{"content-encoding": "gzip"}).is_success
    assert upstream.calls[0].body == body


REFUSED = {
    "another model": (PATH, form(FILE, part("model", "gpt-4o-transcribe")), (403, "model_not_allowed")),
    "a second model": (PATH, form(MODEL, FILE, part("model", "gpt-4o-transcribe")), (400, "ambiguous_field")),
    "a model in the query": (f"{PATH}?model=gpt-4o-transcribe", form(MODEL), (400, "ambiguous_field")),
    "a list of models": (PATH, form(MODEL, part("models[]", "gpt-4o-transcribe")), (400, "invalid_field")),
    "an author of an SVG": ("images/edits", form(MODEL, part("svg[model]", "gpt-4o")), (403, "model_not_allowed")),
    "a stored image": ("images/edits", form(MODEL, part("images[][file_id]", "file-1")), (400, "invalid_field")),
    "no model": (PATH, form(FILE), (400, "missing_model")),
    "no end": (PATH, MODEL + FILE, (400, "invalid_form")),
    "an unclear stream": (PATH, form(MODEL, part("stream", "yes")), (400, "invalid_field")),
    "an unclear count": ("images/edits", form(MODEL, part("n", "1e1")), (400, "invalid_field")),
    "too many images": ("images/edits", form(MODEL, part("n", 129)), (400, "invalid_field")),
    "speech as a form": ("audio/speech", form(MODEL, part("input", "x")), (400, "invalid_json")),
    "too large": (PATH, form(MODEL, FILE, FILE, FILE), (413, "request_too_large")),
    "too large, in chunks": (PATH, [form(MODEL, FILE, FILE, FILE)], (413, "request_too_large")),
}


@pytest.mark.parametrize(("path", "body", "error"), REFUSED.values(), ids=REFUSED)
def test_a_refused_upload_reaches_no_upstream(new_user, upstream, path, body, error):
    answer = new_user(models=["whisper-1"]).send(path, body if isinstance(body, bytes) else iter(body))
    assert (code_of(answer), upstream.calls) == (error, [])


def test_a_caller_that_leaves_during_its_upload_pays_nothing_and_frees_its_place(new_user, upstream):
    user, body = new_user(max_concurrent=1), form(MODEL, FILE)
    upstream.answers(TRANSCRIPT)
    url = httpx.URL(user.service.url)
    head = f"POST /v1/{PATH} HTTP/1.1\r\nauthorization: Bearer {user.key}\r\ncontent-type: {FORM_TYPE.decode()}\r\n"
    with socket.create_connection((url.host, url.port)) as caller:
        caller.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body[:-100])
        wait_for(lambda: user.send(PATH, b"").status_code == 429)
    assert wait_for(lambda: user.send(PATH, body).is_success)
    assert (len(upstream.calls), user.entry().outcome) == (1, "completed")


def test_a_rate_limit_counts_uploads(new_user, upstream):
    user = new_user(requests_per_minute=1)
    upstream.answers(images())
    statuses = [user.upload("images/edits", b"png", model="dall-e-3", prompt="a hat").status_code for _ in range(2)]
    assert statuses == [200, 429]


def test_a_keys_maximum_is_not_written_into_a_request_that_has_no_field_for_it(new_user, upstream):
    upstream.answers(images())
    body = plain(model="dall-e-3", prompt="a cat")
    assert new_user(max_output_tokens=10).send("images/generations", body, "application/json").is_success
    assert upstream.calls[0].body == body
