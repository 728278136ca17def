"""The model endpoints behind the proxy: how each is addressed, signed in to and called."""
