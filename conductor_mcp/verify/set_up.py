"""The workspace's own command for making a fresh checkout fit to use."""

from dataclasses import replace

from conductor_mcp.records.errors import Fault
from conductor_mcp.system.text import clip
from conductor_mcp.verify.command import Execution, execute
from conductor_mcp.workspace.checkout import Checkout


class SetupFailed(Fault):
    def __init__(self, execution: Execution) -> None:
        output = clip(execution.output, 1500)
        super().__init__("cannot_verify", f"The workspace's setup command failed: {output}")
        self.execution = replace(execution, output=f"The setup command failed:\n{output}")


async def set_up(checkout: Checkout, seconds: float) -> None:
    settings = checkout.workspace.settings
    if settings.setup:
        sandbox = checkout.lend_dependencies()
        sandbox = replace(sandbox, network=sandbox.network or settings.setup_network)
        execution = await execute(settings.setup, sandbox, seconds)
        if execution.exit_code != 0:
            raise SetupFailed(execution)
        await checkout.note_set_up()
