"""`metering serve`."""

from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.core.config import UPSTREAM_KEY_ENV, load_config


@command("serve")
def serve(
    shell: Shell,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on.")] = 8080,
    workers: Annotated[int, typer.Option(min=1, max=256, help="How many processes serve.")] = 1,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help=f"The only upstream. Its key is read from {UPSTREAM_KEY_ENV}.")
    ] = None,
) -> None:
    """Run the proxy, the API and the dashboard. The database is made or migrated first."""
    import msgspec

    from metering.server.start import start

    config = load_config(shell.config_path, upstream=upstream)
    start(msgspec.structs.replace(config, log_format="json") if shell.json else config, host, port, workers)
