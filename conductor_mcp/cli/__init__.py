"""The command line: a thin layer over `Conductor`."""

import sys

from conductor_mcp.system.startup import loading


def main() -> None:
    with loading():
        if sys.argv[1:] == ["serve"]:  # Hosts wait for this, so it skips the other commands.
            from conductor_mcp.server.app import Server

            run = Server().run
        else:
            from conductor_mcp.cli.app import main as run  # type: ignore[assignment]
    run()
