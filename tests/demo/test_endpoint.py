import httpx

from metering.demo.endpoint import model_endpoint


def test_the_built_in_model_keeps_to_the_maximum_that_a_budget_has_held():
    request = {"model": "m", "max_tokens": 3, "messages": [{"role": "user", "content": "Hi"}]}
    with model_endpoint() as url, httpx.Client(base_url=url, trust_env=False) as client:
        plain = client.post("/chat/completions", json=request).json()
        streamed = client.post("/chat/completions", json=request | {"stream": True}).text
    (choice,) = plain["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hello! This answer", "length")
    assert plain["usage"]["completion_tokens"] == streamed.count('"content"') == 3
