"""Commands for exchange rates."""
