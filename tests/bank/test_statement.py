"""Reading banks' files. The headers are those of real exports, and the rows are made up."""

import pytest

from metering.bank.options import FileOptions
from metering.bank.statement import MAX_BYTES, MAX_ROWS, read_statement, text_of
from metering.core.errors import Invalid, TooLarge

# Each has one credit of 1,250.50 on 28 November 2025 that names INV-000012, and one debit.
BANKS = {
    "Sparkasse": """\
"Auftragskonto";"Buchungstag";"Valutadatum";"Buchungstext";"Verwendungszweck";"Kundenreferenz (End-to-End)";\
"Lastschrift Ursprungsbetrag";"Beguenstigter/Zahlungspflichtiger";"Kontonummer/IBAN";"Betrag";"Waehrung";"Info"
"DE00";"29.11.25";"29.11.25";"GUTSCHRIFT";"INV-000013";"";"";"Acme";"DE01";"5,00";"EUR";"Umsatz vorgemerkt"
"DE00";"28.11.25";"27.11.25";"GUTSCHRIFT";"INV-000012";"NOTPROVIDED";"";"Acme";"DE01";"1250,50";"EUR";"Umsatz gebucht"
"DE00";"03.11.25";"03.11.25";"LASTSCHRIFT";"Miete";"";"";"Haus";"DE02";"-800,00";"EUR";"Umsatz gebucht"
""",
    "DKB": """\
\ufeff"Girokonto";"DE00"
"Kontostand vom 30.11.2025:";"1.616,35 €"
""
"Buchungsdatum";"Wertstellung";"Status";"Zahlungspflichtige*r";"Zahlungsempfänger*in";"Verwendungszweck";"Umsatztyp";\
"IBAN";"Betrag (€)"
"28.11.25";"28.11.25";"Gebucht";"Acme";"Wir";"INV-000012";"Eingang";"DE01";"1.250,5"
"03.11.25";"03.11.25";"Gebucht";"Wir";"Haus";"Miete";"Ausgang";"DE02";"-800"
""",
    "ING Germany": """\
Umsatzanzeige;Datei erstellt am: 01.12.2025 09:00

IBAN;DE00
Kunde;Example GmbH
Saldo;1.172,12;EUR

Buchung;Valuta;Auftraggeber/Empfänger;Buchungstext;Verwendungszweck;Saldo;Währung;Betrag;Währung
28.11.2025;28.11.2025;Acme;Gutschrift;INV-000012;1.172,12;EUR;1.250,50;EUR
03.11.2025;03.11.2025;Haus;Lastschrift;Miete;-78,38;EUR;-800,00;EUR
""",
    "Deutsche Bank": """\
Umsätze
Konto;Filial-/Kontonummer;IBAN;Währung
AktivKonto;123 1234567 00;DE00;EUR

Letzter Kontostand;;;;2.500,00;EUR
Buchungstag;Wert;Umsatzart;Begünstigter / Auftraggeber;Verwendungszweck;Kundenreferenz;Betrag;Soll;Haben;Währung
28.11.2025;28.11.2025;SEPA Überweisung;Acme;Danke;INV-000012;1.250,5;;1.250,5;EUR
3.11.2025;3.11.2025;SEPA Lastschrift;Haus;Miete;;-800;-800;;EUR
Kontostand;30.11.2025;;;2.950,50;EUR
""",
    "Commerzbank": """\
Buchungstag;Wertstellung;Umsatzart;Buchungstext;Betrag;Währung;IBAN Kontoinhaber;Kategorie
28.11.2025;28.11.2025;Gutschrift;Acme INV-000012 End-to-End-Ref.: NOTPROVIDED;1250,5;EUR;DE00;
03.11.2025;03.11.2025;Lastschrift;Haus Miete;-800;EUR;DE00;
""",
    "N26": """\
"Booking Date","Value Date","Partner Name","Partner Iban",Type,"Payment Reference","Account Name","Amount (EUR)",\
"Original Amount","Original Currency","Exchange Rate"
2025-11-28,2025-11-28,Acme,DE01,"Credit Transfer",INV-000012,Main,1250.50,1400,USD,1.12
2025-11-03,2025-11-03,Haus,DE02,"Direct Debit",Rent,Main,-800,,,
""",
    "Revolut Business": """\
Date started (UTC),Date completed (UTC),ID,Type,State,Description,Reference,Payer,Card state,Orig currency,\
Orig amount,Payment currency,Amount,Total amount,Fee,Fee currency,Balance
2025-11-29,,a3,TOPUP,PENDING,From Acme,INV-000013,,,EUR,5.00,EUR,5.00,5.00,0.00,EUR,
2025-11-29,2025-11-29,a4,TOPUP,REVERTED,From Acme,INV-000014,,,EUR,5.00,EUR,5.00,5.00,0.00,EUR,
2025-11-27,2025-11-28,a2,TOPUP,COMPLETED,From Acme,INV-000012,,,USD,1400.00,EUR,1250.50,1249.50,-1.00,EUR,2000.00
2025-11-03,2025-11-03,a1,TRANSFER,COMPLETED,To Haus,Rent,,,USD,800.00,USD,-800.00,-800.00,0.00,USD,750.50
""",
    "Wise": """\
"TransferWise ID",Date,"Date Time",Amount,Currency,Description,"Payment Reference","Running Balance","Payer Name",\
"Payee Name","Total fees","Transaction Type"
TRANSFER-2,28-11-2025,28-11-2025 23:30:01.123,1250.50,EUR,"Received money from Acme",INV-000012,2000.00,Acme,,0,CREDIT
TRANSFER-1,03-11-2025,03-11-2025 09:00:00.000,-800.00,EUR,"Sent money to Haus",Rent,749.50,,Haus,0,DEBIT
""",
    "Mercury": """\
Date (UTC),Description,Amount,Status,Source Account,Bank Description,Reference,Note,Original Currency
11-28-2025,Acme,"1,250.50",Sent,Checking,ACH IN,INV-000012,,
11-28-2025,Acme,5.00,Failed,Checking,ACH IN,INV-000013,,
11-03-2025,Haus,-800.00,Sent,Checking,ACH OUT,,,
""",
    "Chase": """\
Details,Posting Date,Description,Amount,Type,Balance,Check or Slip #
CREDIT,11/28/2025,"ORIG CO NAME:ACME   IND ID:INV-000012",1250.50,ACH_CREDIT,2000.00,,
DEBIT,11/03/2025,"HAUS RENT",-800.00,ACH_DEBIT,749.50,,
""",
    "Barclays": """\
Number,Date,Account,Amount,Subcategory,Memo
0,28/11/2025,20-00-00 99887766,1250.50,Counter Credit,ACME      \tINV-000012 BGC
0,03/11/2025,20-00-00 99887766,-800.00,Standing Order,HAUS      \tRENT STO
""",
    "paid in and out": """\
Date,Type,Description,Paid out,Paid in,Balance
01 Nov 2025,,Opening balance,,,"€1,549.50"
03 Nov 2025,DD,Haus,€800.00,,€749.50
28 Nov 2025,CR,Acme INV-000012,,"€1,250.50","€2,000.00"
Total,,,€800.00,"€1,250.50",
Exported on 01 Dec 2025
""",
    "ING Netherlands": """\
"Datum";"Naam / Omschrijving";"Rekening";"Code";"Af Bij";"Bedrag (EUR)";"Mutatiesoort";"Mededelingen"
"20251128";"Acme";"NL00";"OV";"Bij";"1250,50";"Overschrijving";"Omschrijving: INV-000012"
"20251103";"Haus";"NL00";"IC";"Af";"800,00";"Incasso";"Huur"
""",
    "Rabobank": """\
"IBAN/BBAN","Munt","Volgnr","Datum","Rentedatum","Bedrag","Saldo na trn","Naam tegenpartij","Betalingskenmerk",\
"Omschrijving-1","Omschrijving-2","Omschrijving-3","Oorspr bedrag","Oorspr munt"
"NL00","EUR","000001","2025-11-03","2025-11-03","-800,00","+749,50","Haus","","Huur","","","",""
"NL00","EUR","000002","2025-11-28","2025-11-28","+1250,50","+2000,00","Acme","","Factuur","INV-000012","","",""
""",
    "Crédit Agricole": """\
Téléchargement du 01/12/2025;
Solde au 30/11/2025 2 000,00 €;

Date;Libellé;Débit euros;Crédit euros;
28/11/2025;"VIREMENT EN VOTRE FAVEUR
ACME INV-000012";;1\xa0250,50;
03/11/2025;"PRLV LOYER";800,00;;
""",
    "Caisse d'Épargne": """\
Date de comptabilisation;Libelle simplifie;Libelle operation;Reference;Informations complementaires;Debit;Credit;\
Date operation;Date de valeur
28/11/2025;ACME;VIR SEPA ACME;;INV-000012;;+1250,50;27/11/2025;28/11/2025
03/11/2025;HAUS;PRLV HAUS;;;-800,00;;03/11/2025;03/11/2025
""",
    "an indicator under no heading": """\
Buchungstag;Vorgang/Verwendungszweck;Währung;Umsatz;" "
28.11.2025;INV-000012;EUR;1.250,50;H
03.11.2025;Miete;EUR;800,00;S
""",
    "an indicator under Type": """\
DATE,TYPE,AMOUNT IN EUR,MEMO
2025-11-28T23:30:00-08:00,Credit,1250.50,INV-000012
2025-11-03T09:00:00-08:00,Debit,800.00,Rent
""",
    "an indicator in the cell": "Date|Amount|Memo\n2025-11-28|1'250.50 CR|INV-000012\n2025-11-03|800.00 DR|Rent\n",
}


def read(text, currency="EUR", **options):
    return read_statement(text.encode(), "bank.csv", currency, FileOptions(**options)).transactions


def credits(text, **options):
    rows = [each for each in read(text, **options) if each.kind == "credit"]
    return [each.problem or (str(each.day), each.nanos / 1e9) for each in rows]


@pytest.mark.parametrize("bank", BANKS)
def test_a_banks_export_gives_its_credit_and_its_debit(bank):
    rows = read(BANKS[bank])
    assert credits(BANKS[bank]) == [("2025-11-28", 1250.5)]
    assert [each.nanos for each in rows if each.kind == "debit"] == [800 * 10**9]
    assert [each.kind for each in rows if "INV-000012" in each.reference] == ["credit"]


def test_a_file_with_no_header_is_read_by_the_numbers_of_its_columns():
    text = '28/11/2025,ACME INV-000012 CR,"1,250.50",\n03/11/2025,Message,-800.00,Debit\n'
    with pytest.raises(Invalid, match=r"no header that is known.*--date-column 1"):
        read(text)
    assert credits(text, date_column="1", amount_column="3", reference_columns=("2",)) == [("2025-11-28", 1250.5)]


def test_options_name_the_columns_that_are_not_known():
    text = "Konto 1\nDag;Hva;Inn;Ut\n28.11.2025;INV-000012;10,00;\n28.11.2025;INV-000012;;3,00\n"
    named = {"date_column": "dag", "credit_column": "Inn", "debit_column": "4"}
    with pytest.raises(Invalid, match=r'row 2: no column is known as the reference.*"Dag", "Hva"'):
        read(text, **named)
    with pytest.raises(Invalid, match='no single column is "Hvem"'):
        read(text, **named, reference_columns=("Hvem",))
    assert credits(text, **named, reference_columns=("Hva",)) == [("2025-11-28", 10)]


def test_two_columns_that_could_be_the_amount_are_not_guessed_between():
    text = "Date,Memo,Amount (USD),Amount (EUR)\n2025-11-28,x,11,10\n"
    with pytest.raises(Invalid, match="could both be the amount"):
        read(text)
    assert credits(text, amount_column="Amount (EUR)") == [("2025-11-28", 10)]


def test_an_ambiguous_date_needs_another_date_or_the_option():
    text = "Date,Amount,Memo\n01/02/2025,10,x\n"
    assert credits(text) == [
        'Column "Date": "01/02/2025" could be 2025-01-02 or 2025-02-01. Give the date order (--date-order).'
    ]
    assert credits(text, date_order="month-first") == [("2025-01-02", 10)]
    assert credits(text + "13/02/2025,-1,y\n") == [("2025-02-01", 10)]


@pytest.mark.parametrize("written", ["1,250", "1.250"])
def test_an_ambiguous_amount_needs_the_option(written):
    text = f"Date;Amount;Memo\n2025-11-28;{written};x\n"
    assert "could be 1.25 or 1250. Give the decimal mark" in credits(text + "2025-11-28;-2.50;y")[0]
    by_point, by_comma = (credits(text, decimal_mark=mark)[0][1] for mark in ("point", "comma"))
    assert (by_point, by_comma) == ((1250, 1.25) if "," in written else (1.25, 1250))


@pytest.mark.parametrize(
    "text",
    [
        "Date,Amount,Currency,Memo\n2025-11-28,10,usd,x",
        "Date,Amount (USD),Memo\n2025-11-28,10,x",
        "Date,Money in ($),Memo\n2025-11-28,10,x",
        "Date,Amount,Memo\n2025-11-28,10.00 USD,x",
        "Date,Amount,Currency,Memo\n2025-11-28,$10,EUR,x",
        "Date,Amount,Memo,Balance (USD)\n2025-11-28,10,x,10",
        "Datum,Bedrag,Valuta,Omschrijving\n2025-11-28,10,USD,x",
        "Date,Amount,Memo,Account currency\n2025-11-28,10,x,USD",
        "Date,Amount,Memo,Denomination\n2025-11-28,10,x,USD",
        "Statement for USD account 123\nDate,Amount,Memo\n2025-11-28,10,x",
        "Currency: USD\nDate,Amount,Memo\n2025-11-28,10,x",
        "Kontostand;1.000,00 USD\nDatum;Betrag;Text\n2025-11-28;10;x",
    ],
)
def test_another_currency_is_noticed_wherever_it_is_named(text):
    assert "and the ledger is in EUR" in credits(text)[0]
    assert not read(text.replace("EUR", "USD"), "USD")[0].problem


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("Date,Memo,Amount\n2025-11-28,x,1,250.00", {}, "a value under no heading"),
        ("Date,Memo,Amount\n2025-11-28,x,ten", {}, '"ten" is not a number'),
        ("Date,Memo,Amount\n2025-11-28,x,10.0049", {}, "more decimals than EUR has"),
        ("Date,Memo,Amount\n2025-11-31,x,10", {}, '"2025-11-31" is not a date'),
        ("Date,Memo,Amount\n2025-11-28,x,10.50", {"decimal_mark": "comma"}, 'does not have the decimal mark ","'),
        ("Date,Memo,Debit,Credit\n2025-11-28,x,1,10", {}, "both a debit and a credit"),
        ("Date,Memo,Amount,D/C\n2025-11-28,x,10,X", {}, '"X" says neither debit nor credit'),
        ("Date,Memo,Amount,D/C\n2025-11-28,x,-10,C", {}, "beside a negative amount"),
        ("Date,Memo,Amount,Status\n2025-11-28,x,10,Held", {"booked_status": "Klar"}, 'status "Held" is not known'),
    ],
)
def test_a_row_that_cannot_be_trusted_says_why(text, options, cause):
    assert cause in credits(text, **options)[0]


@pytest.mark.parametrize("cell", ["eur", "Euro", "EUR.", "ＥＵＲ", "€", ""])
def test_the_ledgers_currency_may_be_spelt_in_any_way(cell):
    assert credits(f"Date,Memo,Amount,Currency\n2025-11-28,x,10,{cell}") == [("2025-11-28", 10)]


@pytest.mark.parametrize("written", ['"1,250"', "1.250", "1250"])
def test_a_mark_before_three_digits_separates_thousands_where_there_is_no_minor_unit(written):
    assert credits(f"Date,Amount,Memo\n2025-11-28,{written},x", currency="JPY") == [("2025-11-28", 1250)]


def test_another_word_for_booked_is_an_option():
    assert credits("Date,Memo,Amount,Status\n2025-11-28,x,10,KLAR", booked_status="Klar") == [("2025-11-28", 10)]


def test_windows_1252_is_read_when_it_is_named():
    content = BANKS["Deutsche Bank"].encode("cp1252")
    with pytest.raises(Invalid, match=r"not UTF-8 text, at line 1.*--encoding windows-1252"):
        text_of(content, "bank.csv", "utf-8")
    assert text_of(content, "bank.csv", "windows-1252") == BANKS["Deutsche Bank"]


def test_a_file_beyond_the_limits_is_refused():
    with pytest.raises(TooLarge, match="more than 50,000 rows"):
        read("Date,Amount,Memo\n" + "1\n" * (MAX_ROWS + 1))
    with pytest.raises(TooLarge, match="larger than 16 MiB"):
        read(" " * (MAX_BYTES + 1))
