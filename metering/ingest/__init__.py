"""Usage that did not pass the proxy, imported as events. Importing an event is idempotent."""
