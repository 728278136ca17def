"""Commands that mail documents, and show what became of them."""

from metering.api.mail import list_mail_attempts, list_period_mail
from metering.cli.generated import generate, generate_reader
from metering.cli.shell import Shell
from metering.core.errors import Conflict
from metering.operations.mail import MailReport, send_invoice, send_period


def _show_report(shell: Shell, report: MailReport) -> None:
    if shell.json:
        shell.show(report)
    elif report.data:
        shell.show(report.data, "number", "recipient", "status", "attachments", "problem")
    if report.failed:
        raise Conflict(f"{report.failed:,} of {len(report.data):,} were not sent.")


generate(send_invoice, "number", "recipient", "status", "attachments", "message_id")
generate(
    send_period,
    show=_show_report,
    arguments="MONTH",
    doing="Sending {period}",
    if_stopped="Run the command again to send the rest.",
)
generate_reader(
    "invoices mail", list_mail_attempts, "started_at", "recipient", "status", "attachments", "problem", "remarks"
)
generate_reader(
    "periods mail", list_period_mail, "number", "customer_id", "recipient", "status", "problem", arguments="MONTH"
)
