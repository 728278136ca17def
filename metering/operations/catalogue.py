"""Changing the catalogue of list prices."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.core.errors import Invalid, Refusal
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation
from metering.pricing import catalogue_store, catalogue_update, provider_of
from metering.pricing.catalogue import BUNDLED, Catalogue, load_catalogue
from metering.pricing.catalogue_changes import ModelChange, model_changes
from metering.pricing.catalogue_store import CatalogueView, catalogue_view, count_models
from metering.pricing.wording import first_few
from metering.reports.models_in_use import models_in_use

_UNTIL_RERATED = "Past requests keep their amounts until they are rerated."


class CatalogueSource(msgspec.Struct, frozen=True):
    """With neither `url` nor `data`, it is fetched from where genai-prices publishes it."""

    url: Annotated[str, Meta(description="An http or https address of genai-prices data.")] | None = None
    data: Annotated[str, Meta(description="The text of a file of that data.")] | None = None
    name: Annotated[str, Meta(description="That file's name, which is shown as the source.")] = "an upload"


class CatalogueUpdate(msgspec.Struct, frozen=True):
    """`changes` are those to models in use. `partial` data only adds and replaces models."""

    changed: bool
    partial: bool
    changes: list[ModelChange]
    catalogue: CatalogueView


def uploaded(name: str, content: bytes) -> CatalogueSource:
    """Bytes that are not UTF-8 are kept, so that the update refuses them with its other checks."""
    return CatalogueSource(data=content.decode(errors="surrogateescape"), name=name)


@operation("catalogue update", "POST /catalogue/update")
def update_catalogue(context: Context, body: CatalogueSource) -> CatalogueUpdate:
    """Store newer list prices. Past requests keep their amounts until they are rerated."""
    db = context.ledger.db
    old, merged, source = _merged(context.ledger, body)
    if merged.catalogue.digest == old.digest:
        if not merged.is_partial and catalogue_store.upgrade_warning(db):
            with db.write() as connection:
                catalogue_store.confirm_catalogue(connection)
        context.notes.append("The catalogue has this data already, so nothing has changed.")
        return CatalogueUpdate(False, merged.is_partial, [], catalogue_view(db))
    changes = _reported(context, _changes(context.ledger, old, merged.catalogue))
    if merged.is_partial:
        source += ", added to the earlier catalogue"
        context.notes.append(
            f"The data is a part of a catalogue. Models added or replaced: {merged.given_models:,}. "
            "All others keep their list prices."
        )
    with db.write() as connection:
        catalogue_store.store_catalogue(connection, merged.catalogue, source, replaces=old)
    return CatalogueUpdate(True, merged.is_partial, changes, catalogue_view(db))


@update_catalogue.on_preview
def _(ledger: Ledger, body: CatalogueSource) -> Preview:
    old, merged, source = _merged(ledger, body)
    if merged.catalogue.digest == old.digest:
        return Preview()
    opening = f"The data of {source} takes the place of the list prices in force."
    if merged.is_partial:
        opening = f"The data of {source} is a part of a catalogue. Models added or replaced: {merged.given_models:,}."
    return _preview(ledger, opening, old, merged.catalogue)


@operation("catalogue reset", "POST /catalogue/reset")
def reset_catalogue(context: Context) -> CatalogueUpdate:
    """Go back to the list prices that are bundled with the installed package."""
    db, old = context.ledger.db, _in_force(context.ledger)
    if old is BUNDLED:
        context.notes.append("The bundled list prices apply already, so nothing has changed.")
        return CatalogueUpdate(False, False, [], catalogue_view(db))
    _check_reset(context.ledger, old)
    changes = _reported(context, _changes(context.ledger, old, BUNDLED))
    with db.write() as connection:
        catalogue_store.remove_catalogue(connection)
    return CatalogueUpdate(True, False, changes, catalogue_view(db))


@reset_catalogue.on_preview
def _(ledger: Ledger) -> Preview:
    if (old := _in_force(ledger)) is BUNDLED:
        return Preview()
    _check_reset(ledger, old)
    opening = f"The stored data ({catalogue_view(ledger.db).source}) is deleted, and the bundled list prices apply."
    return _preview(ledger, opening, old, BUNDLED)


def _merged(ledger: Ledger, body: CatalogueSource) -> tuple[Catalogue, catalogue_update.Merged, str]:
    """The catalogue in force, what the data makes of it, and the data's source."""
    from metering.upstreams.download import download, without_secrets  # Its HTTP client is large, and seldom needed.

    if body.url is not None and body.data is not None:
        raise Invalid("Give a URL or a file, not both.")
    url = catalogue_update.DEFAULT_URL if body.url is None else body.url
    source = check_text(body.name, "name")
    try:
        data = (
            download(url, catalogue_update.MAX_BYTES)
            if body.data is None
            else body.data.encode(errors="surrogateescape")
        )
        old = _in_force(ledger)
        merged = catalogue_update.merge(old, data, must_be_whole=body.url is None and body.data is None)
    except Refusal as refusal:
        refusal.message = f"The data was refused, and the catalogue is as it was. {refusal.message}"
        raise
    return old, merged, without_secrets(url) if body.data is None else source


def _check_reset(ledger: Ledger, old: Catalogue) -> None:
    for upstream in ledger.config.upstreams:
        # The server could not start again with a provider that no catalogue has.
        if provider_of(upstream) in old.documents().keys() - BUNDLED.documents().keys():
            raise Invalid(f'Upstream "{upstream.name}" has a provider that the bundled data lacks. Change that first.')


def _in_force(ledger: Ledger) -> Catalogue:
    with ledger.db.read() as connection:
        return load_catalogue(connection)


def _changes(ledger: Ledger, old: Catalogue, new: Catalogue) -> list[ModelChange]:
    in_use = {(provider, model) for provider, model in models_in_use(ledger) if provider}
    return model_changes(old, new, in_use, now_ms())


def _preview(ledger: Ledger, opening: str, old: Catalogue, new: Catalogue) -> Preview:
    changes = _changes(ledger, old, new)
    effects = [
        f"{opening} The catalogue goes from {count_models(old):,} models to {count_models(new):,}.",
        f"Models in use whose list prices change: {len(changes):,}. {_UNTIL_RERATED}",
        *first_few([f"{each.title}. {each.text}".strip() for each in changes], "models", 20),
    ]
    return Preview(effects, _lost(changes))


def _reported(context: Context, changes: list[ModelChange]) -> list[ModelChange]:
    context.notes.append(f"Models in use whose list prices changed: {len(changes):,}. {_UNTIL_RERATED}")
    context.warnings += _lost(changes)
    context.audit.details["changes"] = [f"{each.title}. {each.text}".strip() for each in changes]
    return changes


def _lost(changes: list[ModelChange]) -> list[str]:
    lost = [each.model for each in changes if each.change == "no_longer_listed"]
    names = ", ".join(lost[:10]) + (" and others" if len(lost) > 10 else "")
    return [f"No list price is left for {names}. Add a price, or such requests will be unpriced."] if lost else []
