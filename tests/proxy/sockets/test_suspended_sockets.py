from tests.support.websockets import refusal_of


def test_suspending_a_customer_closes_its_sockets_and_charges_what_was_produced(user, provider):
    provider.script = lambda peer: (peer.await_ask(), peer.begin(5))
    busy, idle = user.dial(), user.dial()
    busy.ask()
    busy.read_words(5)
    assert user.api.patch(f"/customers/{user.customer_id}", json={"suspended": True}).is_success
    assert [socket.read_error() for socket in (busy, idle)] == ["customer_suspended"] * 2
    assert user.entry().output_tokens == 5
    assert refusal_of(user) == (403, "customer_suspended")
