"""The running service: processes, connections, health and metrics. `app.py` wires the parts into it.

What always holds: a worker has its journal before it takes a request, and closes it only when every request that it
forwarded has settled.
"""
