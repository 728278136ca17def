"""A customer's limits, tokens a minute and budgets for each end user bind on a socket."""

import json

import pytest

from tests.support.sockets import wait_for
from tests.support.websockets import LIVE, REALTIME, RESPONSES, answers, refusal_of


def limited(user, **limits):
    user.api.patch(f"/customers/{user.customer_id}", json=limits).raise_for_status()
    return user


def other_key(user):
    return user.api.made("/keys", name="other", customer_id=user.customer_id)["secret"]


def test_a_customers_models_and_maximum_bind_each_turn(new_user, provider):
    user = limited(new_user(), models=["m"], max_output_tokens=40)
    assert refusal_of(user, model="other") == (403, "model_not_allowed")
    socket = user.dial(RESPONSES)
    socket.ask()
    socket.read_turn()
    assert '"max_output_tokens":40' in str(provider.peers[0].received).replace(" ", "")
    socket.send(RESPONSES.ask("other"))
    assert socket.read_error() == "model_not_allowed"


def test_a_voice_socket_keeps_one_of_its_customers_places(new_user):
    user = limited(new_user(), max_concurrent=1, tokens_per_minute=10**6)
    socket = user.dial()
    for _ in range(2):
        socket.ask()
        socket.read_turn()
    assert refusal_of(user, key=other_key(user)) == (429, "too_many_concurrent_requests")


def test_each_turn_counts_once_against_the_customers_rate(new_user):
    user = limited(new_user(), requests_per_minute=2)
    for socket in user.dial(), user.dial(key=other_key(user)):
        socket.ask()
        socket.read_turn()
    socket.ask()
    assert socket.read_error() == "rate_limit_exceeded"


@pytest.mark.parametrize(("dialect", "used"), [(REALTIME, 3000), (RESPONSES, 5000), (LIVE, 3000)])
def test_a_socket_ends_when_its_turns_have_used_the_minutes_tokens(new_user, provider, dialect, used):
    # A voice turn reads the conversation again, so it needs as much as the last one used.
    provider.script = answers(usage=(used, 100))
    user = new_user(tokens_per_minute=5000)
    socket = user.dial(dialect)
    socket.ask()
    socket.read_turn()
    socket.send_unless_closed(json.dumps(dialect.ask()))
    assert (socket.read_error(), provider.peers[0].turns_begun) == ("rate_limit_exceeded", 1)
    wait_for(lambda: not user.holds())


def test_a_turn_needs_an_end_user_from_the_handshake_or_its_frame(new_user):
    user = new_user()
    budget = user.api.made("/budgets", key_id=user.key_id, end_user="*", limit="10", period="total")["id"]
    assert refusal_of(user) == (400, "end_user_required")
    voice, text = user.dial(headers={"x-metering-user": "ann"}), user.dial(RESPONSES)
    voice.ask(), voice.read_turn(), text.ask(user="bob"), text.read_turn(), text.ask()
    assert text.read_error() == "end_user_required"
    user.entries(2)
    listed = user.api.get(f"/budgets/{budget}/end-users").json()["data"]
    assert [each["end_user"] for each in listed if float(each["spent"])] == ["ann", "bob"]
