"""The command line: thin commands over the functions that the API also uses, working on the database directly.

What always holds: a failure exits non-zero with one line on stderr; with `--json`, stdout is JSON and nothing else;
and text from users is shown as text, never read as markup or sent to the terminal as control characters.
"""
