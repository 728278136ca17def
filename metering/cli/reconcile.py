"""Commands for reconcile."""
