"""A customer's limits and budgets for each end user bind a batch. Tokens a minute do not."""

from tests.proxy.calls import code_of
from tests.support.deferred_callers import ANTHROPIC, OPENAI, id_of


def test_every_request_of_a_batch_must_pass_the_customers_limits(user):
    user.api.patch(f"/customers/{user.customer_id}", json={"models": ["m"], "max_output_tokens": 50}).raise_for_status()
    assert code_of(OPENAI.submit(user.http, ["m", "other"], max_tokens=50)) == (403, "model_not_allowed")
    refused = OPENAI.submit(user.http, ["m"], max_tokens=51)
    assert f'The customer "{user.customer_id}" allows 50 output tokens' in refused.json()["error"]["message"]


def test_a_batch_is_held_and_charged_for_the_end_user_in_its_header(new_user, provider):
    user = new_user(tokens_per_minute=1)
    budget = user.api.made("/budgets", key_id=user.key_id, end_user="*", limit="1", period="total")["id"]

    def figures():
        (only,) = user.api.get(f"/budgets/{budget}/end-users").json()["data"]
        return only["end_user"], float(only["spent"]), float(only["held"]) > 0

    assert code_of(OPENAI.submit(user.http, ["m"], user="bob")) == (400, "end_user_required")
    user.http.headers["x-metering-user"] = "ann"
    id = id_of(ANTHROPIC.submit(user.http, ["m", "m"]))
    assert figures() == ("ann", 0, True)
    provider.end(id)
    user.entries(2)
    assert figures() == ("ann", 0.003, False)
