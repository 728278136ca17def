"""Customers, their API keys, the tokens that open the API and the dashboard, and the dashboard's sessions.

What always holds:

- A secret is shown once and kept only as its SHA-256 digest. No two keys or tokens share one.
- Only sessions are deleted, since entries point to the rest. A key keeps its id and its customer for life.
- The customer `default` exists from the first migration on.
- Every change bumps the cache version "accounts", so each worker sees it within a second. Sessions are not cached.
- `access.Principal` alone decides who may see and do what.
"""

from metering.accounts.customers import DEFAULT_CUSTOMER, Customer, get_customer
from metering.accounts.keys import Key, get_key, keyring_of

__all__ = ["DEFAULT_CUSTOMER", "Customer", "Key", "get_customer", "get_key", "keyring_of"]
