"""Every change that a person can make, one module to a noun. `runner.py` says how one is declared and run.

What always holds: the API, the command line and the dashboard change things only through an operation. They parse its
input and show its result, so all three check the same rules and give the same errors and warnings.
"""
