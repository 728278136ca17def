"""Providers' list prices, in US dollars. `genai-prices` supplies the data, and none of the arithmetic."""

import difflib
import re
import subprocess
import sys
import threading
from decimal import Decimal
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from metering.core.config import Upstream
from metering.core.errors import Invalid, Unavailable
from metering.core.times import DAY_MS
from metering.pricing.book import undated
from metering.pricing.hosts import provider_for
from metering.usage.units import UNITS

CURRENCY = "USD"
NO_PROVIDER = "none"

# These name a model `vendor/model`, and charge the vendor's list price unless they list one themselves.
_AGGREGATORS = ("aggregator", "openbase", "openrouter")
_ALIASES = {
    "amazon": "aws",
    "bedrock": "aws",
    "deepseek-ai": "deepseek",
    "gemini": "google",
    "mistralai": "mistral",
    "moonshot": "moonshotai",
    "vertex": "google",
    "xai": "x-ai",
    "z-ai": "zai",
}
_COMPACT_DATE = re.compile(r"-(20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?=-|:|$)")
_loading = threading.Lock()


class Clause(msgspec.Struct, frozen=True, array_like=True):
    """The catalogue's rule for which names mean a model."""

    kind: str
    text: str
    parts: tuple["Clause", ...] = ()

    def matches(self, name: str) -> bool:
        match self.kind:
            case "equals":
                return name == self.text
            case "or":
                return any(part.matches(name) for part in self.parts)
            case "and":
                return all(part.matches(name) for part in self.parts)
            case "starts_with":
                return name.startswith(self.text)
            case "ends_with":
                return name.endswith(self.text)
            case "contains":
                return self.text in name
        return self.kind == "regex" and re.search(self.text, name) is not None


class Sheet(msgspec.Struct, frozen=True):
    """Rates that hold from a date, or between two times of the UTC day."""

    rates: dict[str, tuple[tuple[int, Decimal], ...]]
    """For each unit, its rate above each number of input tokens, in rising order from -1."""
    tier: str | None = None
    from_ms: int = 0
    daily_ms: tuple[int, int] | None = None

    def in_force(self, at_ms: int) -> bool:
        if self.daily_ms is None:
            return at_ms >= self.from_ms
        start, end = self.daily_ms
        return (at_ms - start) % DAY_MS < (end - start) % DAY_MS


class Model(msgspec.Struct, frozen=True):
    id: str
    match: Clause
    context_tokens: int | None
    sheets: tuple[Sheet, ...]
    """The last one in force applies, or else the first."""
    tiers: tuple[Sheet, ...]
    """For each unit, the first one in force for the service tier overrides the sheet."""

    def rates(self, at_ms: int, tier: str | None, input_tokens: int) -> dict[str, Decimal]:
        standard = [sheet for sheet in self.sheets if sheet.in_force(at_ms)][-1:] or self.sheets[:1]
        overrides = [sheet for sheet in reversed(self.tiers) if sheet.tier == tier and sheet.in_force(at_ms)]
        return {
            unit: rate
            for sheet in (*standard, *overrides)
            for unit, steps in sheet.rates.items()
            for above, rate in steps
            if input_tokens > above
        }

    def thresholds(self) -> set[int]:
        sheets = self.sheets + self.tiers
        return {above for sheet in sheets for steps in sheet.rates.values() for above, _ in steps[1:]}

    def changes(self, at_ms: int) -> list[int]:
        """Times at which the rates may change, among them the nearest on either side of `at_ms`."""
        midnight = at_ms - at_ms % DAY_MS
        times = []
        for sheet in self.sheets + self.tiers:
            times.append(sheet.from_ms)
            times += [midnight + day + edge for edge in sheet.daily_ms or () for day in (-DAY_MS, 0, DAY_MS)]
        return times


class Provider(msgspec.Struct, frozen=True):
    resells: tuple[str, ...] = ()
    models: tuple[Model, ...] = ()


class Listing(msgspec.Struct, frozen=True):
    provider: str
    model: Model

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model.id}"


def check_provider(name: str) -> str | None:
    """The catalogue's own name for a provider, or null for "none"."""
    provider = _canonical(name)
    if provider == NO_PROVIDER:
        return None
    known = [*_documents(), *_AGGREGATORS]
    if provider not in known:
        (nearest,) = difflib.get_close_matches(provider, [*known, *_ALIASES], n=1, cutoff=0)
        raise Invalid(
            f'provider: the catalogue has no "{name[:40]}". The nearest is "{nearest}"; "none" turns list prices off.'
        )
    return provider


def provider_of(upstream: Upstream) -> str | None:
    """Whose list prices apply to an upstream: the one that it names, else the one known from its host."""
    return check_provider(upstream.provider) if upstream.provider else provider_for(upstream.base_url)


def warm(provider: str | None) -> None:
    """Loads the catalogue, which takes a second or two. Call it before serving, and outside any transaction."""
    if provider and _canonical(provider) != NO_PROVIDER:
        _provider(_canonical(provider))


@lru_cache(maxsize=4096)
def find_listing(provider: str | None, *names: str | None) -> Listing | None:
    """The listing of the first name that the catalogue knows, with its date or without."""
    if not provider or (provider := _canonical(provider)) == NO_PROVIDER:
        return None
    for name in filter(None, names):
        name = name.lower().removeprefix("models/")
        for spelling in dict.fromkeys((name, _COMPACT_DATE.sub(r"-\1-\2-\3", name), undated(name))):
            if listing := _listed(provider, spelling) or _listed_by_vendor(provider, spelling):
                return listing
    return None


def context_tokens(provider: str | None, model: str) -> int | None:
    """The model's context size, which bounds its output too. The catalogue gives no separate maximum for that."""
    listing = find_listing(provider, model)
    return listing.model.context_tokens if listing else None


@cache
def has_free_model(provider: str | None) -> bool:
    if not provider or (provider := _canonical(provider)) == NO_PROVIDER:
        return False
    models = (model for owner in (provider, *_provider(provider).resells) for model in _provider(owner).models)
    return provider in _AGGREGATORS or any(
        not any(steps[0][1] for steps in sheet.rates.values()) for model in models for sheet in model.sheets
    )


def _listed(provider: str, name: str) -> Listing | None:
    for owner in (provider, *_provider(provider).resells):
        for model in _provider(owner).models:
            if model.match.matches(name):
                # A reseller takes the owner's standard rates, but has service tiers of its own.
                return Listing(owner, model if owner == provider else msgspec.structs.replace(model, tiers=()))
    return None


def _listed_by_vendor(provider: str, name: str) -> Listing | None:
    vendor, _, model = name.partition("/")
    vendor = _canonical(vendor)
    # A suffix such as ":free" names another offer, which the vendor's price says nothing about.
    if not model or ":" in model or not (provider in _AGGREGATORS or vendor == provider):
        return None
    # Aggregators write Anthropic's "4-5" as "4.5".
    return _listed(vendor, model.replace(".", "-") if vendor == "anthropic" else model)


def _canonical(name: str) -> str:
    name = name.strip().lower()
    return _ALIASES.get(name, name)


def _provider(name: str) -> Provider:
    return _decoded(name) if name in _documents() else Provider()


@cache
def _decoded(name: str) -> Provider:
    return msgspec.json.decode(_documents()[name], type=Provider)


def _documents() -> dict[str, msgspec.Raw]:
    with _loading:
        return _dump()


@cache
def _dump() -> dict[str, msgspec.Raw]:
    """Each provider's data, left as JSON until it is used."""
    script = Path(__file__).with_name("catalogue_dump.py")
    units = {unit.catalogue_name: (unit.name, unit.per) for unit in UNITS.values() if unit.catalogue_name}
    command = [sys.executable, "-P", str(script), msgspec.json.encode(units).decode()]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Unavailable(f'The list prices could not be loaded ({cause}). Reinstall, or set provider = "none".')
    return msgspec.json.decode(done.stdout, type=dict[str, msgspec.Raw])
