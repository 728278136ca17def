"""Commands for prices."""
