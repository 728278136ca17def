"""Prices, exchange rates, and the rates that entries point to."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
