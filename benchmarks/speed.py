"""Each figure beside its floor. Name parts to run only those: python -m benchmarks.speed hello"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import anyio
import psutil

from benchmarks.harness import (
    bare_command,
    empty_call,
    median,
    ms,
    new_world,
    over_cli,
    over_mcp,
    over_python,
    row,
    run_chosen,
    settle,
    table,
    timed,
)
from conductor_mcp import Settings
from conductor_mcp.agents import AGENTS
from conductor_mcp.agents.seat import Seat
from conductor_mcp.demo.script import Shell, plan, receipt
from conductor_mcp.demo.wire import Say
from conductor_mcp.desk.doctor import scratch_sandbox
from conductor_mcp.records.answers import Receipt
from conductor_mcp.store.layout import StateFolder
from tests.test_faults import WRONG_KEY
from tests.test_lifetime import SLEEPERS, sleepers
from tests.test_server import RawClient
from tests.test_teamwork import PEER
from tests.world import COMMAND, HELLO, HELLO_CHECK, Gate, until, write

ROUNDS = 21
BARE_PROMPT = "[conductor-work] Create hello.txt. This is attempt 1."
BARE = {
    "claude": ["-p", "--permission-mode", "acceptEdits", "--allowedTools=Bash"],
    "codex": ["exec", "--skip-git-repo-check", "-s", "workspace-write"],
}


def bare_run(world, agent):
    world.script([HELLO, Say("Done.")])
    command = [world.env[f"CONDUCTOR_{agent.upper()}_BIN"], *BARE[agent], BARE_PROMPT]
    options = {"env": world.env, "cwd": world.workspace, "input": b"", "capture_output": True}
    seconds, _ = timed(lambda: subprocess.run(command, check=True, **options))
    (world.workspace / "hello.txt").unlink()
    return seconds


def sandboxed_run(world, agent):
    """The agent alone, as a run starts it: what its own sandbox costs, before we do anything."""

    async def work(folder):
        settings = Settings.load(world.env)
        seat = Seat("worker", scratch_sandbox(folder, settings), folder / "private", settings)
        worker, start = AGENTS[agent](seat), time.perf_counter()
        await worker.ask(BARE_PROMPT, Receipt)
        seconds = time.perf_counter() - start
        await worker.close()
        return seconds

    world.script([HELLO])
    StateFolder(world.state).create()
    return anyio.run(work, Path(tempfile.mkdtemp(dir=world.root)))


def conducted_run(world, call, prompt="Create hello.txt.", **options):
    task = {"prompt": prompt, "workspace": str(world.workspace), "wait_seconds": 50} | options

    def see_through():
        status = call("delegate", **task)
        while not status["done"]:
            status = call("status", run_id=status["run_id"], wait_seconds=50)
        return status

    seconds, status = timed(see_through)
    assert status["state"] == "accepted", status
    settle(world, status["run_id"])
    (world.workspace / "hello.txt").unlink()
    return seconds, status["run_id"]


def own_time_after_the_work(world, run_id, last_reply):
    """From the worker's last reply to the verdict, less the checks and the review."""
    lines = (world.folder(run_id) / "events.jsonl").read_text().splitlines()
    events = [(datetime.fromisoformat(e["time"]).timestamp(), e) for e in map(json.loads, lines)]
    planned = next(time for time, event in events if event["text"].startswith("The plan is ready"))
    aside, review = 0, world.folder(run_id).glob("attempts/*/1/review*")
    for (start, _), (end, event) in pairwise(events):
        aside += end - start if event["kind"] == "check" and start > last_reply else 0
    asked, answered = sorted(file.stat().st_mtime for file in review)
    return events[-1][0] - max(last_reply, planned) - aside - (answered - asked)


def hello():
    table("Hello task over stdio", "Bare agent", "Time", "Ratio")
    notes = []
    for agent in BARE:
        with new_world() as world, over_mcp(world) as call:
            world.commit()
            times, replied = defaultdict(list), []

            def last_reply(_question):
                replied.append(time.time())
                return receipt()

            for _ in range(ROUNDS):
                times["bare"].append(bare_run(world, agent))
                times["alone in its sandbox"].append(sandboxed_run(world, agent))
                world.script([HELLO, last_reply], plan=plan(HELLO_CHECK, agent=agent))
                world.model.questions.clear()
                seconds, run_id = conducted_run(world, call, agent=agent)
                times["named by argument"].append(seconds)
                times["tail"].append(own_time_after_the_work(world, run_id, replied[-1]))
                sent = [each.size for role in ("plan", "review") for each in world.asked(role)]
                named = f"Create hello.txt with {agent}."
                times["named in the prompt"].append(conducted_run(world, call, named)[0])
                times["picked by the manager"].append(conducted_run(world, call)[0])
                world.script([Shell("echo no > hello.txt")], [HELLO])
                times["with one rework"].append(conducted_run(world, call, agent=agent)[0])
            figures = {name: statistics.median(values) for name, values in times.items()}
            bare, tail = figures.pop("bare"), figures.pop("tail")
            for name, seconds in figures.items():
                row(f"{agent}, {name}", ms(bare), ms(seconds), f"{seconds / bare:.1f}x")
            notes.append(f"{agent}: last reply to verdict, checks and review aside: {ms(tail)}")
    print("", *notes, f"Manager: {len(sent)} calls, {sum(sent) / 1000:.1f} KB", sep="\n")


def tool_times(world, call, prompt):
    task = {"prompt": prompt, "workspace": str(world.workspace)}
    times = defaultdict(list)

    def measure(tool, **arguments):
        seconds, result = timed(lambda: call(tool, **arguments))
        times[tool].append(seconds)
        return result

    for _ in range(5):
        world.script([HELLO, gate := Gate(receipt())], others={"peer_plan": Gate(PEER)})
        run = {"run_id": measure("delegate", **task, agent="dsh", apply=False)["run_id"]}
        gate.wait()
        until(lambda: "on the base: exit" in world.conductor.capture(run["run_id"]).screen)
        for tool in ("status", "show_run", "capture_worker") * 3:
            measure(tool, **run)
        measure("list_runs")
        measure("reply", **run, message="Go on.")
        gate.open()
        settle(world, world.finish(run["run_id"]).run_id)
        measure("apply", **run)
        settle(world, run["run_id"])
        (world.workspace / "hello.txt").unlink()
        peer = measure("peer_plan", **task)["run_id"]
        world.model.script.others["peer_plan"].wait()
        measure("cancel", run_id=peer)
        settle(world, peer)
    return {tool: statistics.median(values) for tool, values in times.items()}


def store_runs(world, count):
    """Copies of one real run's request and status."""
    run_id = world.run().run_id
    settle(world, run_id)
    (world.workspace / "hello.txt").unlink()
    for number in range(count):
        copy = f"20200101-000000-{number:010x}"
        records = ("request.json", "status.json")
        texts = {
            name: (world.folder(run_id) / name).read_text().replace(run_id, copy)
            for name in records
        }
        write(world.folder(copy), texts)


def tools():
    columns = defaultdict(list)
    for large in (False, True):
        with new_world() as world:
            store_runs(world, 10_000 if large else 0)
            world.conductor.list_runs()
            for name in ("stdio", "HTTP", "CLI", "Python"):
                plain = {"CLI": over_cli, "Python": over_python}.get(name)
                with nullcontext(plain(world)) if plain else over_mcp(world, name) as call:
                    columns[name].append(
                        tool_times(world, call, "Work. " * (170_000 if large else 1))
                    )
            shutil.rmtree(world.state / "runs")
    table("Small / large, in ms", *columns)
    with new_world() as world:
        floors = [*(empty_call(world, name) for name in ("stdio", "HTTP")), bare_command(world)]
    row("Floor", *(ms(each)[:-3] for each in floors), "0")
    for tool in columns["stdio"][0]:
        cells = (" / ".join(ms(each[tool])[:-3] for each in pair) for pair in columns.values())
        row(f"`{tool}`", *cells)


def start_up():
    empty = "from mcp.server import MCPServer; MCPServer('empty').run()"
    with new_world() as world:

        def list_tools(*command):
            start = time.perf_counter()
            with RawClient(world, command) as client:
                client.ask("tools/list")
                return time.perf_counter() - start

        table("What", "Floor", "Ours")
        for label, stored in (("", 0), (", 10,000 stored runs", 10_000)):
            store_runs(world, stored)
            pairs = [
                (list_tools(sys.executable, "-c", empty), list_tools(COMMAND, "serve"))
                for _ in range(ROUNDS)
            ]
            bare, ours = map(statistics.median, zip(*pairs, strict=True))
            row(f"Spawn to `tools/list`{label}", ms(bare), f"{ms(ours)} ({ours / bare:.2f}x)")
        imports = bare_command(world)
        for command in ("status", "show", "list", "logs", "stats", "lessons"):
            row(
                f"`conductor-mcp {command}`", ms(imports), ms(median(lambda: world.cli(command), 5))
            )
        shutil.rmtree(world.state / "runs")
        with over_mcp(world) as call:
            delays = []
            for _ in range(ROUNDS):
                run_id = world.start(apply=False)
                call("status", run_id=run_id, wait_seconds=50)
                woke = time.time()
                delays.append(
                    woke
                    - datetime.fromisoformat(
                        world.record(run_id, "status.json")["updated"]
                    ).timestamp()
                )
                settle(world, run_id)
            row("A waiting `status` wakes", "", ms(statistics.median(delays)))


def source_files(count, folder="src"):
    return {f"{folder}/d{n // 100}/f{n}.py": f"value_{n} = {n}\n" * 60 for n in range(count)}


def sizes():
    table(
        "Time added to the hello task",
        "`git worktree add`",
        "First run",
        "Later runs",
        "Disk reads",
    )
    with new_world() as world, over_mcp(world) as call:
        small = statistics.median(conducted_run(world, call, agent="dsh")[0] for _ in range(5))

    def measure(label, files, ignored=(), work=()):
        with new_world() as world, over_mcp(world) as call:
            world.git("config", "--global", "gc.auto", "0")
            world.commit(files | {".gitignore": "node_modules\n"})
            world.git("gc", "-q")
            write(world.workspace, dict(ignored))
            subprocess.run("sync", check=True)
            floors = [
                timed(lambda: world.git("worktree", "add", "-q", f"../w{n}"))[0] for n in range(3)
            ]
            world.script([*work, HELLO])
            firsts, later, read = [], [], psutil.disk_io_counters().read_bytes
            for number in range(3):
                subprocess.run("sync", check=True)
                times = [conducted_run(world, call, agent="dsh")[0] - small for _ in range(3)]
                firsts, later = [*firsts, times[0]], [*later, *times[1:]]
                (world.state / "workspaces").rename(world.root / f"forgotten{number}")
            floor, first, again = map(statistics.median, (floors, firsts, later))
            ratios = [
                f" ({each / floor:.1f}x)" if len(files) > 1 and not work else ""
                for each in (first, again)
            ]
            read = f"{(psutil.disk_io_counters().read_bytes - read) / 3e6:.0f} MB"
            row(label, ms(floor), ms(first) + ratios[0], ms(again) + ratios[1], read)

    for count in (20_000, 200_000):
        measure(f"{count:,} files", source_files(count))
    packages = source_files(50_000, "node_modules") | {
        f"node_modules/b{n}": bytes(10**7) for n in range(100)
    }
    measure("1 GB in 50,000 ignored files", {}, ignored=packages)
    for count in (500, 5000):
        edit = Shell('for f in src/*/*.py; do echo "# $RANDOM" >> $f; done')
        measure(f"A diff of {count:,} files", source_files(count), work=[edit])


def memory():
    table("What", "Measured")
    for megabytes in (0, 100, 1000):
        with new_world() as world:
            flood = f"yes 'a line of a long log' | head -c {megabytes}000000"
            world.script([Shell(flood), HELLO])
            start = time.perf_counter()
            run_id = world.start(checks=f"test ! -e hello.txt || {flood}")
            runner, peak = until(lambda: world.runner(run_id)), 0
            while not world.conductor.status(run_id, 0.05).done:
                peak = max(peak, runner.memory_info().rss)
            seconds = time.perf_counter() - start
            row(
                f"Runner, while the worker and a check each print {megabytes} MB",
                f"{peak / 1e6:.0f} MB, {seconds:.1f} s",
            )
    with new_world() as world:
        world.env["CONDUCTOR_MAX_PARALLEL"] = "1"
        world.script([gate := Gate(receipt())])
        working, queued = world.start(agent="claude"), world.start()
        gate.wait()
        runner = world.runner(working)
        until(lambda: len(runner.children()) == 1, "the idle manager to be closed")
        runner.cpu_percent()
        row(
            "Runner waiting on its worker, with no manager process",
            f"{runner.cpu_percent(20):.2f}% of a core",
        )
        rss = sum(each.memory_info().rss for each in world.processes(queued))
        row("A queued run, with its tmux server", f"{rss / 1e6:.0f} MB")


def server_memory():
    """Runs are cancelled at once: the server does the same for a run however it ends."""
    table("Server", "Memory")
    with new_world() as world, over_mcp(world) as call:
        [server] = [each for each in psutil.Process().children() if "serve" in each.cmdline()]
        for number in range(1, 1001):
            run_id = call("delegate", prompt="Work.", workspace=str(world.workspace))["run_id"]
            for tool in ("cancel", "status", "show_run"):
                call(tool, run_id=run_id)
            if number in (10, 100, 1000):
                row(f"After {number} runs", f"{server.memory_info().rss / 1e6:.0f} MB")


def reactions():
    table("Worker", "Wrong key to `auth`", "Cancel to the last process gone")
    for agent in ("claude", "codex", "dsh"):
        with new_world() as world:
            world.script([WRONG_KEY])
            refused = median(lambda: world.run(agent=agent), 3)
            world.script([Shell(SLEEPERS)])
            run_id = world.start(agent=agent, checks=SLEEPERS)
            until(lambda: len(sleepers(world, run_id)) == 6)
            gone, _ = timed(lambda: settle(world, world.conductor.cancel(run_id).run_id))
            row(agent, ms(refused), ms(gone))


if __name__ == "__main__":
    run_chosen([hello, tools, start_up, sizes, memory, server_memory, reactions])
