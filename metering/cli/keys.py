"""Commands for API keys."""

import sys
from typing import Annotated, Any

import typer

from metering.accounts import DEFAULT_CUSTOMER, keys
from metering.accounts.views import key_view, key_with_secret
from metering.cli.shell import Shell, command
from metering.core.text import parse_tags
from metering.reports.warnings import key_warnings

KeyId = Annotated[str, typer.Argument(metavar="KEY_ID")]
Tags = Annotated[list[str] | None, typer.Option("--tag", "--tags", metavar="NAME=VALUE", help="May be repeated.")]
Models = Annotated[
    list[str] | None, typer.Option("--model", "--models", help="Allow only models like this, as `gpt-*`. Repeatable.")
]
Upstreams = Annotated[
    list[str] | None, typer.Option("--upstream", "--upstreams", help="Allow only this upstream. Repeatable.")
]
Expiry = Annotated[str | None, typer.Option(help="A date or a time.")]
PerMinute = Annotated[int | None, typer.Option(help="The most requests in a minute.")]
AtOnce = Annotated[int | None, typer.Option(help="The most requests at once.")]
MostOutput = Annotated[int | None, typer.Option(help="Cap each request's maximum of output tokens at this.")]
Secret = Annotated[str | None, typer.Option(help="Adopt this secret. `-` reads it from stdin, out of the history.")]


@command("keys create")
def create(
    shell: Shell,
    name: Annotated[str, typer.Option(help="What reports call it.")],
    customer_id: Annotated[str, typer.Option("--customer", "--customer-id", help="Who pays.")] = DEFAULT_CUSTOMER,
    tags: Tags = None,
    models: Models = None,
    upstreams: Upstreams = None,
    expires_at: Expiry = None,
    requests_per_minute: PerMinute = None,
    max_concurrent: AtOnce = None,
    secret: Secret = None,
    max_output_tokens: MostOutput = None,
) -> None:
    """Create a key, and print its secret once."""
    settings = _settings(tags, models, upstreams, expires_at, requests_per_minute, max_concurrent, max_output_tokens)
    new = keys.NewKey(name=name, customer_id=customer_id, secret=_read(secret), **settings)
    key, secret = keys.create_key(shell.ledger.db, new, shell.ledger.zone)
    _show_secret(shell, key, secret)
    shell.warn(*key_warnings(key, shell.config))


@command("keys list")
def list_keys(
    shell: Shell,
    customer_id: Annotated[str | None, typer.Option("--customer", "--customer-id", help="Only this one's.")] = None,
) -> None:
    """List keys, oldest first."""
    with shell.ledger.db.read() as connection:
        found = keys.list_keys(connection, customer_id)
    shell.show([key_view(key) for key in found], "id", "name", "customer_id", "hint", "status", "tags")


@command("keys show")
def show(shell: Shell, key_id: KeyId) -> None:
    """Show a key's settings."""
    with shell.ledger.db.read() as connection:
        key = keys.get_key(connection, key_id)
    shell.show(key_view(key))


@command("keys update")
def update(
    shell: Shell,
    key_id: KeyId,
    name: Annotated[str | None, typer.Option(help="What reports call it.")] = None,
    tags: Tags = None,
    models: Models = None,
    upstreams: Upstreams = None,
    expires_at: Expiry = None,
    requests_per_minute: PerMinute = None,
    max_concurrent: AtOnce = None,
    max_output_tokens: MostOutput = None,
) -> None:
    """Change a key. An empty value clears a text, and 0 clears a limit."""
    settings = _settings(tags, models, upstreams, expires_at, requests_per_minute, max_concurrent, max_output_tokens)
    settings = {field: value or None for field, value in settings.items()}
    if name is not None:
        settings["name"] = name
    key = keys.update_key(shell.ledger.db, key_id, keys.KeyChange(**settings), shell.ledger.zone)
    shell.show(key_view(key))
    shell.warn(*key_warnings(key, shell.config))


@command("keys rotate")
def rotate(shell: Shell, key_id: KeyId, secret: Secret = None) -> None:
    """Replace a key's secret, and keep its id, history and budgets."""
    _show_secret(shell, *keys.rotate_key(shell.ledger.db, key_id, _read(secret)))


@command("keys revoke")
def revoke(shell: Shell, key_id: KeyId) -> None:
    """Revoke a key for good, and keep its history."""
    shell.show(key_view(keys.revoke_key(shell.ledger.db, key_id)), "id", "name", "status", "revoked_at")


def _settings(
    tags: list[str] | None,
    models: list[str] | None,
    upstreams: list[str] | None,
    expires_at: str | None,
    requests_per_minute: int | None,
    max_concurrent: int | None,
    max_output_tokens: int | None,
) -> dict[str, Any]:
    """Those that were given."""
    settings = {
        "tags": parse_tags(",".join(tags), "--tag") if tags else None,
        "models": _names(models),
        "upstreams": _names(upstreams),
        "expires_at": expires_at,
        "requests_per_minute": requests_per_minute,
        "max_concurrent": max_concurrent,
        "max_output_tokens": max_output_tokens,
    }
    return {field: value for field, value in settings.items() if value is not None}


def _names(options: list[str] | None) -> tuple[str, ...] | None:
    return tuple(filter(None, map(str.strip, ",".join(options).split(",")))) if options else None


def _read(secret: str | None) -> str | None:
    return sys.stdin.readline().strip() if secret == "-" else secret


def _show_secret(shell: Shell, key: keys.Key, secret: str) -> None:
    shell.show(key_with_secret(key, secret), "id", "name", "customer_id", "secret")
    shell.say("Keep the secret now: it cannot be shown again.")
