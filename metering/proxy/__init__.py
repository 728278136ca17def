"""The request path. `app` finds the route, then calls `authentication`, `bodies` and `limiter`, and hands over to
`relay`, which forwards the request and uses `responses` to answer and `settlement` to write to the journal.

What always holds:

- A request is in the journal before it is forwarded, and is never sent twice.
- `Relay` settles every forwarded request exactly once, on every way out, before the client gets the last bytes.
- A key with no limits touches no database between its request and its answer.
"""
