"""Customers, their API keys, and the tokens that open the API and the dashboard.

What always holds:

- A secret is shown once and kept only as its SHA-256 digest. No two keys or tokens share one.
- Nothing is deleted, since entries point here. A key keeps its id and its customer for life.
- The customer `default` exists from the first migration on.
- Every change bumps the cache version "accounts", so each worker sees it within a second.
- `access.Principal` alone decides who may see and do what.
"""

from metering.accounts.customers import DEFAULT_CUSTOMER, Customer, get_customer
from metering.accounts.keys import Key, get_key, keyring_of

__all__ = ["DEFAULT_CUSTOMER", "Customer", "Key", "get_customer", "get_key", "keyring_of"]
