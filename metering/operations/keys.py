"""Creating, changing and revoking API keys."""

from functools import partial
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import replace

from metering.accounts import get_customer, get_key, keys
from metering.accounts.customers import DEFAULT_CUSTOMER
from metering.accounts.keys import Key, KeyChange, Secret
from metering.accounts.views import KeyView, KeyWithSecret, key_view, key_with_secret
from metering.budgets.budgets import read_budgets
from metering.budgets.tables import budgets
from metering.budgets.warnings import describe
from metering.core.phrases import counted, money
from metering.core.times import DAY_MS, now_ms, to_datetime
from metering.ledger.posting import Ledger
from metering.operations import manager_rules
from metering.operations.manager_warnings import expiry_warnings, own_key_warnings
from metering.operations.runner import Context, Preview, operation
from metering.reports.key_activity import RECENT_DAYS, KeyActivity, activity_of
from metering.reports.key_warnings import key_warnings

Payer = Annotated[str, Meta(description="Who pays. By default a manager's own customer, and otherwise `default`.")]


class NewKey(keys.NewKey, frozen=True, kw_only=True):
    customer_id: Payer | None = None  # type: ignore[assignment]


class ManagersKey(NewKey, frozen=True, kw_only=True):
    """A key that a manager asks for. By this type its preview knows to leave out what is the operator's business."""


class Rotation(msgspec.Struct, frozen=True):
    secret: Secret | None = None


@operation("keys create", "POST /keys", audience="manager", creates=True)
def create_key(context: Context, body: NewKey) -> KeyWithSecret:
    """Create a key, and show its secret once.

    A manager can do so only while its customer is prepaid, or under an admin's hard budget that covers all its
    requests. It cannot adopt a secret, and an `id` that it chooses gets an ending.
    """
    context.warnings += _preview_creation(context.ledger, body).warnings
    manager_rules.recheck(context, manager_rules.check_new_key)
    principal = context.actor.principal
    created_by = principal.id if principal.is_manager else None
    return key_with_secret(*keys.create_key(context.connection, _with_payer(body), context.ledger.zone, created_by))


def _with_payer(body: NewKey) -> NewKey:
    return replace(body, customer_id=DEFAULT_CUSTOMER) if body.customer_id is None else body


def _earlier_key(ledger: Ledger, connection: sa.Connection, body: NewKey) -> KeyWithSecret | None:
    known = keys.earlier_key(connection, _with_payer(body), ledger.zone)
    return key_with_secret(known, body.secret) if known else None


def _preview_creation(ledger: Ledger, body: NewKey) -> Preview:
    with ledger.db.read() as connection:
        if _earlier_key(ledger, connection, body):
            return Preview()
        draft, _ = keys.draft_key(connection, _with_payer(body), ledger.zone)
        warnings_of = own_key_warnings if isinstance(body, ManagersKey) else key_warnings
        return Preview(warnings=warnings_of(connection, ledger, draft))


create_key.on_replay(_earlier_key)
create_key.on_preview(_preview_creation)


@operation("keys update", "PATCH /keys/{id}")
def update_key(context: Context, id: str, body: KeyChange) -> KeyView:
    """Change a key. Past entries keep the tags that they had."""
    ledger = context.ledger
    with ledger.db.read() as connection:
        changed = keys.changed_key(get_key(connection, id), body, ledger.zone)
        context.warnings += key_warnings(connection, ledger, changed)
    return key_view(keys.update_key(context.connection, id, body, ledger.zone))


@update_key.on_preview
def _(ledger: Ledger, id: str, body: KeyChange) -> Preview:
    with ledger.db.read() as connection:
        key = get_key(connection, id)
        return Preview(warnings=_new_warnings(connection, ledger, key, keys.changed_key(key, body, ledger.zone)))


@operation("keys rotate", "POST /keys/{id}/rotate", audience="manager")
def rotate_key(context: Context, id: str, body: Rotation) -> KeyWithSecret:
    """Replace a key's secret, and keep its id, history and budgets.

    A manager can neither adopt a secret nor replace an adopted one.
    """
    context.warnings += _preview_rotation(context.ledger, id, body).warnings
    manager_rules.recheck(context, partial(manager_rules.check_rotation, lock=True), id)
    return key_with_secret(*keys.rotate_key(context.connection, id, body.secret))


def _preview_rotation(ledger: Ledger, id: str, body: Rotation) -> Preview:
    with ledger.db.read() as connection:
        key, activity = get_key(connection, id), activity_of(connection, ledger, id)
        rotated, _ = keys.rotated_key(connection, key, body.secret)
        effects = [
            f"The secret {key.hint} of {_named(connection, key)} stops working at once. The new one is shown once.",
            _recent_use(ledger, activity),
            *([f"Its {counted(activity.open_requests, 'open request')} can finish."] if activity.open_requests else []),
            "The key keeps its id, its history and its budgets.",
        ]
        warnings = _in_use(activity, "Its callers are refused until they have the new secret.")
        warnings += expiry_warnings(ledger, key)
        # The others follow from whether the secret is adopted. They name upstreams, and only an admin can change that.
        if rotated.adopted != key.adopted:
            warnings += _new_warnings(connection, ledger, key, rotated)
        return Preview(effects, warnings)


rotate_key.on_preview(_preview_rotation)


@operation("keys revoke", "DELETE /keys/{id}", audience="manager")
def revoke_key(context: Context, id: str) -> KeyView:
    """Revoke a key for good, and keep its history."""
    context.warnings += _preview_revocation(context.ledger, id).warnings
    return key_view(keys.revoke_key(context.connection, id))


def _preview_revocation(ledger: Ledger, id: str) -> Preview:
    with ledger.db.read() as connection:
        if (key := get_key(connection, id)).revoked_at_ms is not None:
            return Preview()
        activity = activity_of(connection, ledger, id)
        effects = [
            f"The key {_named(connection, key)} stops working at once, and for good. Its history stays.",
            _recent_use(ledger, activity),
        ]
        if activity.open_requests:
            effects.append(
                f"It has {counted(activity.open_requests, 'open request')}. Streams and sockets are cut within two "
                "seconds, and what they used is charged."
            )
        if activity.pending_work:
            effects.append(
                f"It has {counted(activity.pending_work, 'pending job')} at a provider, such as a batch. Such work is "
                "still charged when it ends."
            )
        effects += [
            f"Its {describe(budget, ledger.currency)} does not pass to a new key."
            for budget in read_budgets(connection, budgets.c.key_id == id)
        ]
        if key.status(now_ms()) == "active" and not keys.has_other_active_key(connection, key):
            effects.append("Its customer has no other active key.")
    return Preview(effects, _in_use(activity, "Its callers are refused once it is revoked."))


revoke_key.on_preview(_preview_revocation)


def _new_warnings(connection: sa.Connection, ledger: Ledger, before: Key, after: Key) -> list[str]:
    """What was wrong already is no reason to question a change."""
    known = key_warnings(connection, ledger, before)
    return [text for text in key_warnings(connection, ledger, after) if text not in known]


def _named(connection: sa.Connection, key: Key) -> str:
    return f'"{key.name}" ({get_customer(connection, key.customer_id).name})'


def _recent_use(ledger: Ledger, activity: KeyActivity) -> str:
    if activity.last_used_at_ms is None:
        return "The ledger has no request of it."
    recent = activity.recent
    unpriced = f", and {recent.unpriced_requests:,} of them unpriced" if recent.unpriced_requests else ""
    return (
        f"In the last {RECENT_DAYS} days it made {counted(recent.requests, 'request')}, for "
        f"{money(recent.amount_nanos, ledger.currency)}{unpriced}. It was last used at "
        f"{to_datetime(activity.last_used_at_ms, ledger.zone):%Y-%m-%d %H:%M %Z}."
    )


def _in_use(activity: KeyActivity, consequence: str) -> list[str]:
    if activity.open_requests or (activity.last_used_at_ms or 0) > now_ms() - DAY_MS:
        return [f"This key has been in use in the last 24 hours. {consequence}"]
    return []
