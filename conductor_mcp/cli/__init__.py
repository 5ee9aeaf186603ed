"""The command line: a thin layer over `Conductor`."""

import sys


def main() -> None:
    if sys.argv[1:] == ["serve"]:  # Hosts wait for this, so it skips loading the other commands.
        from conductor_mcp.server.app import Server

        Server().run()
    else:
        from conductor_mcp.cli.app import main as run_command

        run_command()
