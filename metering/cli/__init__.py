"""The command line. It works on the database directly, through the same operations as the API.

What always holds: a failure exits non-zero with one line on stderr; with `--json`, stdout is JSON and nothing else;
and text from users is shown as text, never read as markup or sent to the terminal as control characters.
"""
