"""Ending processes that have outlived their run's hold on them. They keep the run's mark.

Without a PID namespace, one can leave its group by `setsid`. With one, bubblewrap leaves a process
waiting for ever if the runner is killed in the instant when the sandbox starts.
"""

from contextlib import suppress

from conductor_mcp.system.environment import RUN_VARIABLE


def end_strays(run_id: str) -> None:
    import psutil  # Most runs never need it.

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(RUN_VARIABLE) == run_id:
                process.kill()
