"""`metering demo`."""

from pathlib import Path
from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.core.errors import Invalid


@command("demo")
def demo(
    shell: Shell,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on.")] = 8080,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder to use, which is kept afterwards.")
    ] = None,
) -> None:
    """Serve a made-up business from a temporary folder, in front of a built-in model endpoint."""
    if shell.config_path:
        raise Invalid("The demo writes its own settings, so that it cannot touch a real ledger. Leave out --config.")
    from metering.demo.running import run

    run(host, port, keep, as_json=shell.json)
