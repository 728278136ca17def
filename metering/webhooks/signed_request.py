"""One signed attempt to hand an event to an endpoint."""

import base64
import hmac
import time

import aiohttp

from metering.core.times import now_ms
from metering.webhooks.deliveries import TIMEOUT_S, Attempt, Delivery
from metering.webhooks.endpoints import SECRET_PREFIX, Webhook


def signature(secret: str, event_id: str, timestamp_s: int, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    digest = hmac.digest(key, f"{event_id}.{timestamp_s}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


async def send(webhook: Webhook, delivery: Delivery) -> Attempt:
    """It follows no redirect, and closes the connection without reading the answer's body."""
    at_ms, began, body = now_ms(), time.monotonic(), delivery.body.encode()
    signatures = [
        signature(secret, delivery.event_id, at_ms // 1000, body) for secret in webhook.signing_secrets(at_ms)
    ]
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "metering",
        "webhook-id": delivery.event_id,
        "webhook-timestamp": str(at_ms // 1000),
        "webhook-signature": " ".join(signatures),
    }
    status = error = None
    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(TIMEOUT_S), trust_env=True, auto_decompress=False
            ) as http,
            http.post(webhook.url, data=body, headers=headers, allow_redirects=False) as answer,
        ):
            status = answer.status
    except (aiohttp.ClientError, OSError, ValueError) as failure:
        error = cause_of(failure)
    return Attempt(at_ms, round((time.monotonic() - began) * 1000), status, error)


def cause_of(failure: Exception) -> str:
    # The library's own messages quote the URL and what the endpoint sent.
    match failure:
        case TimeoutError():
            return f"no answer within {TIMEOUT_S} s"
        case aiohttp.ClientSSLError():
            return "TLS failed"
        case aiohttp.ClientConnectorDNSError():
            return "the host's name was not found"
        case aiohttp.ClientConnectorError():
            return "could not connect"
        case ValueError():
            return "the URL is not valid"
    return "the connection broke, or the answer was not HTTP"
