"""The request path. `app` finds the route and the key, and `forwarder` reads, admits and opens the request. `relay`
forwards it, answers through `client_response`, and writes to the journal through `settlement`.

What always holds:

- A request is in the journal before it is forwarded, and is never sent twice.
- `Relay` settles every forwarded request exactly once, on every way out, before the client gets the last bytes.
- A key with no limits touches no database between its request and its answer.
"""
