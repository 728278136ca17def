"""The whole schema: importing this module adds every package's tables to `metadata`."""

import metering.accounts.tables
import metering.billing.tables
import metering.handover.tables
import metering.ledger.limits.tables
import metering.ledger.rollups.tables
import metering.ledger.tables
import metering.pricing.tables  # noqa: F401
from metering.db import metadata

__all__ = ["metadata"]
