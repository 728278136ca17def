"""Fetches a file from an address that an admin gave, as warily as a webhook is called."""

import asyncio

import aiohttp
from yarl import URL

from metering.core.errors import Invalid, TooLarge
from metering.webhooks.deliveries import TIMEOUT_S
from metering.webhooks.endpoints import check_url
from metering.webhooks.signed_request import cause_of


def download(url: str, max_bytes: int) -> bytes:
    """It follows no redirect, and its errors repeat nothing that the other end sent. Call it off the event loop."""
    check_url(url, "https://example.com/prices.json")
    try:
        return asyncio.run(_download(url, max_bytes))
    except (aiohttp.ClientError, OSError, ValueError) as failure:
        raise Invalid(f"It could not be fetched: {cause_of(failure)}.") from None


def without_secrets(url: str) -> str:
    """A URL's user, password and query often hold a token."""
    return str(URL(url).with_user(None).with_query(None).with_fragment(None))


async def _download(url: str, max_bytes: int) -> bytes:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S), trust_env=True) as http,
        http.get(url, headers={"User-Agent": "metering"}, allow_redirects=False) as answer,
    ):
        if answer.status != 200:
            remark = " Redirects are not followed." if 300 <= answer.status < 400 else ""
            raise Invalid(f"It could not be fetched: the answer was a {answer.status}.{remark}")
        data = bytearray()
        async for piece in answer.content.iter_any():
            data += piece
            if len(data) > max_bytes:
                raise TooLarge(f"It has over {max_bytes:,} bytes.")
        return bytes(data)
