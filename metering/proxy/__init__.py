"""The request path: authenticate, route, admit, forward, relay, settle.

What always holds:

- A request is in the journal before it is forwarded, and is never sent twice.
- `Relay` settles every forwarded request exactly once, on every way out, before the client gets the last bytes.
- A key with no limits touches no database between its request and its answer.
"""
