"""Usage metering and billing settlement for model endpoints."""

from metering import released_names

released_names.install()
