"""The dashboard: pages rendered on the server, whose forms run the same operations as the API.

What always holds: a page names its audience, and `accounts.access` alone decides who is in it and what they may see;
database work and rendering run in threads; users' text is escaped in a page and neutralised in a file; only a POST
with the session's CSRF token changes anything but a session; and a page needs no script and nothing from another host.
"""

MADE_UP_MARKER = "MADE-UP.txt"
"""A file of this name in `data_dir` has every page say that its figures are made up."""
