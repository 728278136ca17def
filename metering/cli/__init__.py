"""The command line. It works on the database directly, through the same operations as the API.

What always holds: a failure exits non-zero with one line on stderr; with `--json`, stdout is JSON and nothing else;
and text from users is shown as text, never read as markup or sent to the terminal as control characters.
"""

import atexit
import gc

# At the default of 700, collections take a quarter of the time that the imports do. A server later sets its own.
gc.set_threshold(50_000)
# At exit Python collects the imported modules, which takes a fifth of a short command and frees nothing of use.
atexit.register(gc.freeze)
