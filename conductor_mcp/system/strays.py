"""Without a PID namespace, a process can leave its group by `setsid`. It keeps the run's mark."""

from contextlib import suppress

from conductor_mcp.system.environment import RUN_VARIABLE


def end_strays(run_id: str) -> None:
    import psutil  # Under bubblewrap there are none, and no need to load this.

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(RUN_VARIABLE) == run_id:
                process.kill()
