"""Usage metering and billing settlement for model endpoints."""
