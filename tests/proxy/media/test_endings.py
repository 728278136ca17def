import threading

import httpx
import pytest

from tests.proxy.calls import leave_and_be_seen
from tests.support.media import IMAGE_USAGE, MP3_FRAME, event, image_events, images, plain
from tests.support.sockets import wait_for
from tests.support.upstream import CLOSE, HANG

PARTIAL, COMPLETED = image_events()
STREAMED_IMAGE = plain(model="gpt-image-1", prompt="cat", quality="high", stream=True)
SPEECH = plain(model="tts-1", input="x" * 1000)
SPEECH_CHARGE = ("0.015", {"characters": "1000"}, [])


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_caller_that_leaves_while_an_image_is_made_pays_for_it(user, upstream, stream):
    has_left = threading.Event()
    if stream:
        upstream.sends([PARTIAL, has_left, COMPLETED])
    else:
        upstream.sends([has_left, images(usage=IMAGE_USAGE)], content_type="application/json")
    caller = user.open("images/generations", plain(model="gpt-image-1", prompt="cat", stream=stream))
    wait_for(lambda: upstream.calls)
    leave_and_be_seen(caller)
    has_left.set()
    assert (user.charged(), user.entry().outcome) == (("0.1734", {"images": "1"}, []), "client_disconnected")


def test_an_image_that_is_cancelled_is_estimated_and_flagged(new_user, upstream):
    user = new_user(upstreams=["cancelling"])
    upstream.sends([PARTIAL, HANG])
    caller = user.open("images/generations", STREAMED_IMAGE)
    caller.read_until(b"partial_image_index")
    caller.leave()
    # One token at 5, and 4,160 for the image and 100 for the partial one at 40.
    assert user.charged() == ("0.170405", {"images": "1"}, ["hidden_usage"])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([PARTIAL, CLOSE], ("0.004005", {}, ["hidden_usage"])),
        ([b": waiting\n\n", CLOSE], ("0", {}, ["usage_unknown"])),
        ([event("error", error={"code": "moderation_blocked"})], ("0", {}, [])),
    ],
    ids=["after a partial image", "before any", "refused"],
)
def test_an_image_that_the_upstream_fails_to_make_is_charged_only_what_was_shown(user, upstream, steps, expected):
    upstream.sends(steps)
    assert '"error"' in user.send("images/generations", STREAMED_IMAGE, "application/json").text
    assert (user.charged(), user.entry().outcome) == (expected, "upstream_error")


def test_speech_is_relayed_as_it_arrives_and_is_paid_for_by_a_caller_that_leaves(user, upstream):
    upstream.sends([MP3_FRAME, HANG], content_type="audio/mpeg")
    caller = user.open("audio/speech", SPEECH)
    caller.read_until(MP3_FRAME)
    caller.leave()
    assert (user.charged(), user.entry().outcome) == (SPEECH_CHARGE, "client_disconnected")


def test_speech_that_breaks_off_is_an_error_and_not_a_shorter_recording(user, upstream):
    upstream.sends([MP3_FRAME, CLOSE], content_type="audio/mpeg")
    with pytest.raises(httpx.RemoteProtocolError):
        user.send("audio/speech", SPEECH, "application/json")
    assert (user.charged(), user.entry().outcome) == (SPEECH_CHARGE, "upstream_error")


def test_revoking_a_key_ends_its_speech_with_no_error_in_the_audio(user, upstream):
    upstream.sends([MP3_FRAME, HANG], content_type="audio/mpeg")
    caller = user.open("audio/speech", SPEECH)
    caller.read_until(MP3_FRAME + b"\r\n")
    user.service.api.delete(f"/keys/{user.key_id}").raise_for_status()
    assert caller.socket.recv(1000) == b""
    caller.leave()
    assert (user.charged(), user.entry().outcome) == (SPEECH_CHARGE, "interrupted")
