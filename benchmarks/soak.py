"""Kills and crowds. It stops at the first wrong verdict, wrong folder or leftover."""

import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil

from benchmarks.harness import new_world, over_mcp, run_chosen, settle, timed
from conductor_mcp.demo.script import Shell, plan, receipt
from tests.world import HELLO, HELLO_CHECK, WORKERS, Gate, contents, until, write

KILLS = 200
BOUNDARIES = (
    *("request.json", "snapshot.json", "manager-prompt.md", "plan.json"),
    *(
        f"attempts/*/{number}/{record}"
        for number in (1, 2)
        for record in ("attempt.json", "task.md", "receipt.json", "evidence.json", "verdict.json")
    ),
    *("attempts/*/2/review-prompt.md", "attempts/*/2/review.json", "changes.patch"),
    *("result.json", "verdict.json", "landing.json", "report.md", "retrospective.json"),
)
"""Each record that ends a step. The kill comes as soon as it appears."""


def kill(world, run_id, victim, moment):
    """Whether there was still something to kill."""
    runner, folder = until(lambda: world.runner(run_id)), world.folder(run_id)
    doomed = [runner.parent() if victim == "tmux" else runner]
    if isinstance(moment, str):
        while runner.is_running() and not any(folder.glob(moment)):
            time.sleep(0.0005)
    else:
        time.sleep(moment)
    killed = False
    for process in doomed + (world.processes(run_id) if victim == "everything" else []):
        with suppress(psutil.NoSuchProcess):
            process.kill()
            killed = True
    return killed


def crashes():
    dice, kills, resumed = random.Random(7), Counter(), 0
    with new_world() as world:
        while (count := kills.total()) < KILLS:
            agent, victim = WORKERS[count % 3], dice.choice(["runner", "tmux", "everything"])
            at_boundary = count < 5 * len(BOUNDARIES)
            moment = BOUNDARIES[count % len(BOUNDARIES)] if at_boundary else dice.uniform(0, 1.2)
            honest = at_boundary or dice.random() < 0.6
            folder = world.root / f"project-{time.time_ns()}"
            write(folder, {"log": "start\n"})
            before = contents(folder)
            wrong = Shell("printf 'start\\nonce\\n' > log")
            world.script(
                [wrong], [HELLO if honest else wrong], plan=plan(HELLO_CHECK, {}, agent=agent)
            )
            run_id = world.start(workspace=folder, agent=dice.choice([agent, "auto"]))
            kills[victim] += kill(world, run_id, victim, moment)

            status = world.finish(run_id)
            done = {"log": (b"start\nonce\n", False), "hello.txt": (b"hello\n", False)}
            expected = ("accepted", done) if honest else ("rejected", before)
            assert (status.state, contents(folder)) == expected, (agent, victim, moment, status)
            assert status.verdict.attempts == 2
            until(lambda: world.conductor.status(run_id) and not world.leftovers([run_id]))
            resumed += world.record(run_id, "status.json")["resumes"]
        print(
            f"{kills.total()} kills ({dict(kills)}) in {len(world.run_ids())} runs, {resumed} resumes:"
        )
        print("every verdict and folder was right, and nothing was left.")


def crowd(servers=4, runs=100):
    def work(question):
        number = int(re.findall(r"Task (\d+)", question.text)[-1])
        return Shell(f"echo {number if number % 5 else 'wrong'} > file-{number}")

    with new_world() as world, ExitStack() as stack:
        world.script([work], plan=plan("true"))
        calls = [stack.enter_context(over_mcp(world)) for _ in range(servers)]

        def see_through(number):
            call, task = calls[number % servers], {"workspace": str(world.workspace)}
            task |= {"prompt": f"Task {number}", "checks": [f"grep -qx {number} file-{number}"]}
            status = call("delegate", **task, agent=WORKERS[number % 3], max_attempts=1)
            while not status["done"]:
                status = call("status", run_id=status["run_id"], wait_seconds=50)
            return status["state"], status["verdict"] and status["verdict"]["applied"]

        with ThreadPoolExecutor(runs) as hosts:
            seconds, endings = timed(lambda: list(hosts.map(see_through, range(runs))))
        assert endings == [
            ("accepted", True) if n % 5 else ("rejected", False) for n in range(runs)
        ]
        assert set(contents(world.workspace)) == {
            "README.md",
            *(f"file-{n}" for n in range(runs) if n % 5),
        }
        for run_id in world.run_ids():
            settle(world, run_id)
        print(
            f"{runs} runs from {servers} servers in one workspace: all right, in {seconds:.0f} s."
        )


def ceiling(runs=40):
    """What one machine holds when every worker is waiting on its model."""
    with new_world() as world:
        world.env["CONDUCTOR_MAX_PARALLEL"] = str(runs)
        world.script([HELLO, gate := Gate(receipt())])
        ids = [world.start(agent="claude", apply=False) for _ in range(runs)]
        until(lambda: len(world.asked("work")) == 2 * runs)
        until(lambda: all(len(world.runner(run_id).children()) == 1 for run_id in ids))
        processes = [process for run_id in ids for process in world.processes(run_id)]
        each = sum(process.memory_full_info().pss for process in processes) / runs
        gate.open()
        assert {world.finish(run_id).state for run_id in ids} == {"accepted"}
        print(
            f"{runs} runs at work at once, all accepted: {each / 1e6:.0f} MB each, Claude Code included."
        )


if __name__ == "__main__":
    run_chosen([crashes, crowd, ceiling])
