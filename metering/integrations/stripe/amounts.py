"""Stripe's smallest unit of each currency, which is not always ISO 4217's: see https://docs.stripe.com/currencies."""

from metering.core.errors import Invalid
from metering.core.money import NANOS, format_nanos

# ISK and UGX have no decimals either, but Stripe still counts them in hundredths.
_NO_DECIMALS = "BIF CLP DJF GNF JPY KMF KRW MGA PYG RWF VND VUV XAF XOF XPF"
_THREE_DECIMALS = "BHD JOD KWD OMR TND"
_DIGITS = dict.fromkeys(_NO_DECIMALS.split(), 0) | dict.fromkeys(_THREE_DECIMALS.split(), 3)


def stripe_amount(nanos: int, currency: str) -> int:
    amount, rest = divmod(nanos * 10 ** _DIGITS.get(currency, 2), NANOS)
    if rest:
        raise Invalid(f"Stripe cannot hold {format_nanos(nanos).rstrip('0')} {currency}: it has too many decimals.")
    return int(amount)
