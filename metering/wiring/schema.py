"""The whole schema: importing this module adds every package's tables to `metadata`."""

import metering.accounts.change_rate
import metering.accounts.sessions
import metering.accounts.submissions
import metering.accounts.tables
import metering.audit.tables
import metering.billing.tables
import metering.budgets.tables
import metering.credits.tables
import metering.integrations.mail.tables
import metering.integrations.tables
import metering.ledger.archive_tables
import metering.ledger.deferred_tables
import metering.ledger.rollups.tables
import metering.ledger.tables
import metering.plans.tables
import metering.pricing.tables
import metering.receivables.tables
import metering.reconciliation.tables
import metering.reports.tables
import metering.webhooks.tables  # noqa: F401
from metering.db import metadata

__all__ = ["metadata"]
