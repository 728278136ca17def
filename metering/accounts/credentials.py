"""What keys and tokens have in common: an id, a secret, and the secret's digest and hint, which are stored."""

import hashlib
import secrets
import time


def new_id(prefix: str) -> str:
    """Ids sort in the order in which they were made."""
    return f"{prefix}_{time.time_ns() // 1000:013x}{secrets.token_hex(3)}"


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(24)}"


def digest_of(secret: str) -> bytes:
    # Secrets are random, so a slow hash would add nothing but a delay to each request.
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()


def hint_of(secret: str) -> str:
    """The last characters, by which a person can tell two secrets apart: at most four, and at most a sixth."""
    return f"...{secret[-min(4, len(secret) // 6) :]}"
