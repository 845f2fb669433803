"""The command that runs the HTTP service."""

import sys
from pathlib import Path
from typing import Annotated

from alphainvest.cli import options, output
from alphainvest.cli.parsing import Commands, Option

commands = Commands()


@commands.command()
def serve(
    storage: options.Storage = None,
    host: Annotated[str, Option("0.0.0.0 lets other machines connect.")] = "127.0.0.1",
    port: Annotated[int, Option("0 picks a free one.", least=0, most=65_535)] = 8000,
    workers: Annotated[int, Option("How many processes.", least=1, most=256)] = 1,
    certificate: Annotated[Path | None, Option("A PEM file, to serve HTTPS.")] = None,
    key: Annotated[Path | None, Option("The certificate's private key.")] = None,
    access_log: Annotated[bool, Option("Log each request.")] = False,
    prefix: Annotated[
        str | None, Option("The path under which a proxy serves it, such as /tests.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Serve the JSON API and the dashboard.

    Requests need the token in ALPHAINVEST_TOKEN. Without one, a token is made and printed.
    ALPHAINVEST_READ_TOKEN may hold a second one, which can only read.
    """
    from alphainvest.service import server

    def announce(address: str, login: str | None) -> None:
        token = login and login.rpartition("=")[2]
        if json:
            output.print_json({"url": address, "login": login, "token": token})
            return
        output.print_text(f"Serving on {address}. Stop with Ctrl+C.")
        if login:
            output.print_text(
                f"Dashboard: {login}",
                f"Programs send: Authorization: Bearer {token}",
                "This token lasts until the server stops. Set ALPHAINVEST_TOKEN to choose one.",
            )
        sys.stdout.flush()

    server.serve(
        storage,
        host,
        port,
        announce,
        workers=workers,
        certificate=certificate,
        key=key,
        access_log=access_log,
        prefix=prefix,
    )
