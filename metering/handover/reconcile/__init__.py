"""Compares a provider's statement with the ledger, by UTC day and model, in the provider's currency.

What always holds: a gap is the provider's figure less the ledger's; its parts add up to it to the last billionth; what
the figures cannot tell apart is left unexplained and not guessed; and comparing changes nothing.
"""

from metering.handover.reconcile.booking import book
from metering.handover.reconcile.comparing import reconcile, reconcile_files
from metering.handover.reconcile.files import MAX_FILE_BYTES
from metering.handover.reconcile.gap import CAUSES, Cause
from metering.handover.reconcile.results import LABELS, REMEDIES, Reconciliation, Row
from metering.handover.reconcile.views import ReconciliationView, view_of

__all__ = [
    "CAUSES",
    "LABELS",
    "MAX_FILE_BYTES",
    "REMEDIES",
    "Cause",
    "Reconciliation",
    "ReconciliationView",
    "Row",
    "book",
    "reconcile",
    "reconcile_files",
    "view_of",
]
