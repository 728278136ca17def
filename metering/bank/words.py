"""What banks call their columns, and the words that they put in them. Case, spaces and accents do not matter."""

import unicodedata
from typing import Literal

from metering.tabular.reader import heading_key

Role = Literal[
    "date", "amount", "credit", "debit", "direction", "currency", "status", "reference", "payer", "customer", "id",
    "balance",
]  # fmt: skip


def word_key(text: str) -> str:
    """`Währung`, `WAEHRUNG` and `wahrung` have one key."""
    key = heading_key(unicodedata.normalize("NFKD", text))
    return key.replace("ae", "a").replace("oe", "o").replace("ue", "u")


def _keys(*lists: str) -> tuple[str, ...]:
    return tuple(word_key(word) for words in lists for word in words.split(", "))


# Of several columns with one role, the one that comes first here is read. All those of the reference are joined.
# A row's id depends on them, so a new heading makes rows that were imported before show as duplicates.
HEADINGS: dict[Role, tuple[str, ...]] = {
    "date": _keys(
        "Received on, Booking date, Date completed, Completed date, Posting date, Post date, Posted date, Booked on",
        "Buchungstag, Buchungsdatum, Buchung, Date de comptabilisation, Date comptable, Boekdatum, Boekingsdatum",
        "Date, Datum, Payment date, Date received, Transaction date, Transactiedatum",
        "Date opération, Date de l'opération, Date d'opération, dateOp, Date de transaction",
        "Value date, Valutadatum, Wertstellung, Wert, Valuta, Date de valeur, Date valeur, Rentedatum, Date started",
    ),
    "amount": _keys(
        "Amount, Betrag, Umsatz, Montant, Montant de l'opération, Bedrag, Transactiebedrag, Transaction amount, Value"
    ),
    "credit": _keys(
        "Credit, Credits, Credit amount, Paid in, Money in, Deposit, Deposits, Inflow, In",
        "Haben, Betrag Haben, Gutschrift, Eingang, Einnahme, Einnahmen, Bij",
    ),
    "debit": _keys(
        "Debit, Debits, Debit amount, Paid out, Money out, Withdrawal, Withdrawals, Outflow, Out",
        "Soll, Betrag Soll, Belastung, Lastschrift, Ausgang, Ausgabe, Ausgaben, Af, Debet",
    ),
    "direction": _keys(
        "Debit/Credit, Credit/Debit, Credit debit indicator, Debit credit indicator, D/C, C/D, Dr/Cr, Cr/Dr, Direction",
        "Soll/Haben, Soll/Haben-Kennzeichen, S/H, Af Bij, Sens",
    ),
    "currency": _keys(
        "Payment currency, Currency, Currency code, Ccy, Währung, Devise, Monnaie, Munt, Muntsoort, Valuta",
        "Account currency, ISO currency code, Cur, Whg",
    ),
    "status": _keys("Status, Transaction status, Statut, State, État, Info"),
    "reference": _keys(
        "Invoice, Invoice number, Reference, Payment reference, Remittance information, Purpose, Memo, Message",
        "Verwendungszweck, VWZ, Vorgang/Verwendungszweck, Referenz, Zahlungsreferenz, Mitteilung",
        "Betalingskenmerk, Omschrijving, Mededelingen, Mededeling, Communication, Communications, Motif",
        "Libellé, Libellé opération, Libellé de l'opération, Détail de l'écriture, Informations complémentaires, Label",
        "Description, Transaction description, Bank description, Narrative, Additional narrative, Details",
        "Transaction details, Text",
        "Buchungstext, Beschreibung, Customer reference, Kundenreferenz, Kundenreferenz (End-to-End)",
    ),
    "payer": _keys(
        "Payer, Payer name, Sender, Sender name, Partner name, Counterparty, Counterparty name, Name, Payee",
        "Zahlungspflichtige*r, Begünstigter/Zahlungspflichtiger, Name Zahlungsbeteiligter, Auftraggeber",
        "Auftraggeber/Empfänger, Auftraggeber/Begünstigter, Begünstigter/Auftraggeber",
        "Naam tegenpartij, Naam / Omschrijving, Naam, Nom contrepartie contient",
    ),
    "customer": _keys("Customer id, Customer"),
    "id": _keys("Transaction ID, TransferWise ID, Volgnr, ID"),
    "balance": _keys("Balance, Running balance, Saldo, Saldo nach Buchung, Saldo na mutatie, Saldo na trn, Solde"),
}
VAGUE_HEADINGS = _keys("State, État, Info")
"""Such a column is the status only if it holds one."""

CREDIT_WORDS = frozenset(_keys("Credit, C, CR, CRDT, In, Incoming, Deposit, Haben, H, Eingang, Gutschrift, Bij"))
DEBIT_WORDS = frozenset(
    _keys("Debit, D, DR, DB, DBIT, Out, Outgoing, Withdrawal, Soll, S, Ausgang, Belastung, Af, Debet")
)

BOOKED = frozenset(
    _keys(
        "Booked, BOOK, Completed, Complete, Posted, Settled, Cleared, Sent, Received, Executed, Processed, Paid",
        "Success, Successful, Succeeded, Gebucht, Umsatz gebucht, Ausgeführt, Abgeschlossen",
        "Comptabilisé, Exécuté, Terminé, Geboekt, Voltooid",
    )
)
NOT_BOOKED = frozenset(
    _keys(
        "Pending, PDNG, Processing, Scheduled, Reverted, Reversed, Returned, Refunded, Declined, Rejected, Failed",
        "Cancelled, Canceled, Blocked, Vorgemerkt, Umsatz vorgemerkt, Offen, Ausstehend, Storniert, Abgelehnt",
        "En attente, En cours, Annulé, Refusé, Rejeté, In behandeling, Geannuleerd, Geweigerd",
    )
)

BALANCE = r"\b(?:balance|(?:sub)?totals?|totaal|sum|\w*summe|gesamt\w*|\w*saldo|kontostand|solde)\b"
"""A pattern for the label of a balance or a total."""
BALANCE_REFERENCE = (
    r"(?:opening|closing|starting|beginning|ending|previous) balance|balance (?:brought|carried) forward|total\Z"
    r"|(?:anfangs|end|begin|eind)saldo|(?:alter |neuer )?kontostand|(?:ancien|nouveau) solde|solde au"
)
"""How the reference begins where a balance has a date and an amount, like a transaction."""
OTHER_CURRENCY = r"original|foreign|exchange|instructed|source|target|ursprung|fremd|origine|oorspr"
"""In the heading of a currency that the money was converted from or to."""
ACCOUNT_WORD = r"account|\w*konto|compte|\w*rekening"
CURRENCY_LABEL = r"\b(?:currency|\w*w(?:ä|ae)hrung|devise|monnaie|munt|valuta)\b"
INVOICE_WORD = r"invoices?|inv|rechnung(?:en|s)?|rechn|rg|re(?=\W*nr)|factures?|factuur|facturen"
NUMBER_WORD = r"number|nummer|no|nr|n°"
AND_WORD = r"and|und|et|en"
