"""Countries by their two-letter codes of ISO 3166-1."""

from functools import cache

from metering.core.errors import Invalid
from metering.core.text import check_text


@cache
def country_names() -> dict[str, str]:
    """By code. It also has XK, which ISO leaves free and which banks and the EU use for Kosovo."""
    import iso3166

    return {country.alpha2: country.name for country in iso3166.countries}


def parse_country(text: str | None, field: str = "country") -> str | None:
    """The code in capitals, or None for an empty text."""
    given = check_text(text or "", field, may_be_empty=True).strip()
    if not given:
        return None
    if given.isascii() and given.upper() in country_names():
        return given.upper()
    by_name = {name.casefold(): code for code, name in country_names().items()} | {"uk": "GB", "el": "GR"}
    meant = by_name.get(given.casefold())
    way_out = f"Write {meant}." if meant else "Write two letters, such as DE or US."
    raise Invalid(f'{field}: "{given[:40]}" is not a country code of ISO 3166-1. {way_out}')
