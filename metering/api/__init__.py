"""The HTTP API. Endpoints that read are declared here, and those that write are generated from operations.

What always holds: an endpoint is declared once, and its route and its OpenAPI description both come from that; the
caller is known before the body is read; and bad input is a 4xx that names its cause, never a 500. Each caller has a
share of the threads (see `pools`). Work that only reads stops when its caller leaves, and a change never does.
"""
