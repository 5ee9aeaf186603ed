"""The user's folder: seen as it is, and touched only by accepted work."""

import os
import subprocess
import sys

import pytest

from conductor_mcp import Refused, Settings
from conductor_mcp.demo.script import Shell, plan, receipt
from conductor_mcp.records.steps import Snapshot
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import Run
from conductor_mcp.system.environment import Environment
from conductor_mcp.system.sandbox import Sandbox
from conductor_mcp.workspace.checkout import Checkout
from conductor_mcp.workspace.workspace import Workspace
from tests.world import COMMAND, HELLO, HELLO_CHECK, WORKERS, Gate, contents, until, write

LINES = "".join(f"line {n}\n" for n in range(20))
MANY = {f"src/{n}": f"file {n}" for n in range(1100)}


@pytest.mark.parametrize("agent", WORKERS)
def test_the_worker_sees_dirty_files_and_cannot_harm_them(world, agent):
    world.commit({"stashed": "1", "staged": "1", "dirty": "1", ".gitignore": ".env\n"})
    write(world.workspace, {"stashed": "2"})
    world.git("stash", "-q")
    write(world.workspace, {"staged": "2", "dirty": "3", "untracked": "4", ".env": "5"})
    world.git("add", "staged")
    before = contents(world.workspace)
    havoc = "git checkout -- . && git clean -fdx; git update-ref refs/heads/master HEAD; git stash clear"
    look = "echo saw $(cat staged dirty untracked .env 2>/dev/null) $(git log --format=%s)"
    world.script([Shell(havoc), Shell(look), HELLO])

    status = world.run(agent=agent)
    assert "saw 234 Before the task Work" in world.outputs(status.run_id)
    assert contents(world.workspace) == before | {"hello.txt": (b"hello\n", False)}


def hostile_config(world):
    world.commit({"crlf.txt": b"a\r\nb\r\n", ".gitattributes": "* text=auto\n*.bin filter=lfs\n"})
    write(world.workspace, {"big.bin": b"\0real content"})
    trap = f"touch {world.root}/sprung; false"
    settings = {"core.autocrlf": "true", "commit.gpgsign": "true", "core.fsmonitor": trap}
    settings |= {"filter.lfs.clean": trap, "filter.lfs.smudge": trap, "filter.lfs.required": "true"}
    for name, value in settings.items():
        world.git("config", name, value)
        world.git("config", "--global", name, value)
    for hook in ("pre-commit", "post-checkout", "post-index-change"):
        write(world.workspace, {f".git/hooks/{hook}": f"#!/bin/sh\n{trap}\n"})
        (world.workspace / ".git/hooks" / hook).chmod(0o755)
    return world.workspace, "grep -q real big.bin && test $(wc -c < crlf.txt) = 6"


def submodule(world):
    world.commit({"lib.txt": "library"}, cwd=world.root / "library")
    world.commit()
    world.git("submodule", "add", "-q", str(world.root / "library"), "vendor")
    return world.workspace, "grep -q library vendor/lib.txt"


def linked_worktree(world):
    world.commit()
    world.git("worktree", "add", "-q", str(world.root / "linked"))
    return world.root / "linked", "git log | grep -q Work"


def shallow_clone(world):
    world.commit()
    world.commit({"second": ""})
    world.git("clone", "-q", "--depth=1", f"file://{world.workspace}", str(world.root / "shallow"))
    return world.root / "shallow", "test $(git rev-list --count HEAD) = 2"


def subfolder(world):
    world.commit({"app/main.py": "", ".gitignore": "*.log\n/app/out/\n"})
    write(world.workspace, {"app/debug.log": "", "app/out/built": ""})
    return world.workspace / "app", "test -f main.py -a ! -e debug.log -a ! -e out"


def untracked_subfolder(world):
    world.commit({".gitignore": ".env\n"})
    write(world.workspace, {"new/main.py": "", "new/.env": ""})
    return world.workspace / "new", "test -f main.py -a ! -e .env"


def ignored_subfolder(world):
    world.commit({".gitignore": "*\n!README.md\n"})
    write(world.workspace, {"scratch/main.py": ""})
    (world.workspace / "scratch/logs").mkdir()
    return world.workspace / "scratch", "test -f main.py -a -d logs"


def no_commit(world):
    world.git("init", "-q")
    return world.workspace, "test -f README.md"


def tracked_though_ignored(world):
    world.commit({"dist/app.js": ""})
    write(world.workspace, {".gitignore": "\ufeffdist/\r\n", "dist/other.js": ""})
    return world.workspace, "test -f dist/app.js -a ! -e dist/other.js"


def sha256(world):
    world.git("init", "-q", "--object-format=sha256")
    world.commit(MANY)
    return world.workspace, "git status && git log"


def many_files_some_empty(world):
    write(world.workspace, MANY | {"__init__.py": ""})
    (world.workspace / "link").symlink_to("README.md")
    return world.workspace, "test -f __init__.py -a -L link"


def large_and_dirty(world):
    folder = world.root / "a:b"
    world.commit(MANY | {".gitattributes": "* text=auto", "crlf": b"a\r\n"}, cwd=folder)
    write(folder, {"src/1": "dirty", "untracked": "new"})
    (folder / "src/2").unlink()
    return (
        folder,
        "grep dirty src/1 && grep new untracked && test ! -e src/2 -a $(wc -c < crlf) = 3",
    )


def tags_and_branches(world):
    world.commit()
    world.git("tag", "-am", "One", "v1")
    world.git("branch", "trunk")
    write(world.workspace, {".git/refs/heads/garbled": "?", ".git/refs/heads/dangling": "1" * 40})
    return world.workspace, "git describe | grep ^v1-1- && git diff --stat trunk"


def build_output_without_ignore_rules(world):
    write(world.workspace, {"target/CACHEDIR.TAG": "", "target/debug/app": "", ".coverage": ""})
    return world.workspace, "test ! -e target -a ! -e .coverage"


def ignoring_case(world):
    world.commit({".gitignore": "*.LOG\n"})
    world.git("config", "core.ignoreCase", "true")
    write(world.workspace, {"debug.log": ""})
    return world.workspace, "test ! -e debug.log"


def odd_name(world):
    folder = world.root / "it's a $(project) #1; 你好"
    write(folder, {"-rf": ""})
    return folder, "test -f ./-rf"


@pytest.mark.parametrize(
    "kind",
    [
        hostile_config,
        submodule,
        linked_worktree,
        shallow_clone,
        subfolder,
        untracked_subfolder,
        ignored_subfolder,
        no_commit,
        tracked_though_ignored,
        sha256,
        many_files_some_empty,
        large_and_dirty,
        tags_and_branches,
        build_output_without_ignore_rules,
        ignoring_case,
        odd_name,
    ],
)
def test_every_kind_of_folder_keeps_its_bytes(world, kind):
    folder, check = kind(world)
    before, repository = contents(folder), contents(world.workspace / ".git")
    agent = "codex" if kind is odd_name else "claude"
    status = world.run(workspace=folder, checks=check, agent=agent)
    assert status.state == "accepted", status
    assert contents(folder) == before | {"hello.txt": (b"hello\n", False)}
    assert contents(world.workspace / ".git") == repository
    assert not (world.root / "sprung").exists()


def test_binary_files_modes_links_renames_and_odd_names_come_through(world):
    world.commit({"old name": LINES, "gone/file": "", "becomes-folder": "", "secret": "1"})
    (world.workspace / "secret").chmod(0o600)
    work = (
        r"printf '\0\1\377' > data.bin; printf 'a\r\n' > crlf; echo x > $'caf\xe9'; echo : > run;"
        " chmod +x run; ln -s run link; mv 'old name' new; rm -r gone becomes-folder; echo 2 > secret;"
        " mkdir becomes-folder; git init -q becomes-folder; echo y > becomes-folder/file"
    )
    world.script([Shell(work)], plan=plan())
    status = world.run()
    assert contents(world.workspace, skip=[".git"]) == {
        "README.md": (b"A project.\n", False),
        "data.bin": (b"\0\1\xff", False),
        "crlf": (b"a\r\n", False),
        os.fsdecode(b"caf\xe9"): (b"x\n", False),
        "run": (b":\n", True),
        "link": "run",
        "new": (LINES.encode(), False),
        "secret": (b"2\n", False),
        "becomes-folder/file": (b"y\n", False),
    }
    assert (world.workspace / "secret").stat().st_mode & 0o777 == 0o600
    assert r"caf\xe9" in status.verdict.artifacts


@pytest.mark.parametrize(
    ("agent", "sandbox"), [*((each, "on") for each in WORKERS), ("dsh", "off")]
)
def test_an_editable_install_resolves_to_the_tree_under_test(world, agent, sandbox):
    world.env["CONDUCTOR_SANDBOX"] = sandbox
    world.commit({"src/app.py": "VALUE = 'old'\n", ".gitignore": ".venv\n"})
    venv = world.workspace / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")), {"app.pth": f"{world.workspace}/src\n"})
    before = contents(venv)
    show = "python -c 'import app; print(\"value\", app.VALUE)'"
    world.script(
        [Shell(f"echo \"VALUE = 'newer'\" > src/app.py; {show}"), Shell("unlink .venv/pyvenv.cfg")],
        plan=plan(),
    )

    status = world.run(agent=agent, checks=f".venv/bin/{show} | grep -q newer")
    assert status.verdict.checks[0].proves_change
    assert "value newer" in world.outputs(status.run_id)
    assert (contents(venv), status.verdict.artifacts) == (before, ["src/app.py"])


def test_setup_runs_and_ignored_files_are_carried_but_never_delivered(world):
    world.commit({".gitignore": ".env\nbuilt\n"})
    write(world.workspace, {".env": "MODE=test\n"})
    world.configure(
        f'[workspaces."{world.workspace}"]\nsetup = "cp .env built"\ncarry = [".env"]\n'
    )
    world.script([Shell("grep -q MODE built && echo changed >> .env && " + HELLO.command)])
    status = world.run(checks="test $(cat built) = MODE=test")
    assert (status.state, status.verdict.artifacts) == ("accepted", ["hello.txt"])
    assert (world.workspace / ".env").read_text() == "MODE=test\n"


def test_a_lent_folder_keeps_its_tracked_files(world):
    world.commit({"vendor/patched": "1", ".gitignore": "vendor/*\n!vendor/patched\n"})
    write(world.workspace, {"vendor/patched": "edited", "vendor/installed": ""})
    world.configure(f'[workspaces."{world.workspace}"]\ndependencies = ["vendor"]\nsetup = ":"\n')
    before = contents(world.workspace)
    assert world.run(checks="grep edited vendor/patched && ls vendor/installed").verdict.applied
    assert contents(world.workspace) == before | {"hello.txt": (b"hello\n", False)}


def test_a_check_that_swaps_a_folder_for_a_link_misleads_no_other(world):
    write(world.workspace, {"lib/bad": ""})
    swap = "test ! -e lib/bad; found=$?; mv lib real && ln -s real lib; exit $found"
    world.script([HELLO], plan=plan())
    assert world.run(checks=swap, max_attempts=1).state == "rejected"


def test_build_output_outlasts_a_check_that_edits_the_ignore_rules(world):
    world.commit({".gitignore": "Build/\n"})
    world.git("config", "core.ignoreCase", "true")
    checks = ["mkdir build; touch build/out; : > .gitignore", "test -f build/out"]
    assert world.run(checks=checks).state == "accepted"


def test_a_failing_setup_is_no_verdict(world):
    world.configure(f'[workspaces."{world.workspace}"]\nsetup = "echo no compiler; false"\n')
    error = world.run().error
    assert error.code == "cannot_verify"
    assert "no compiler" in error.message


def test_base_starts_from_a_ref(world):
    world.commit({"version": "1"})
    world.git("tag", "v1")
    world.commit({"later": ""})
    world.script([Shell(f"test ! -e later && {HELLO.command}")])
    assert world.run(base="v1").verdict.applied
    assert {"later", "hello.txt"} <= set(os.listdir(world.workspace))
    with pytest.raises(Refused, match="is no commit"):
        world.start(base="--output=x")


def test_a_ref_has_its_submodules_and_line_endings_as_the_folder_has_them(world):
    world.commit({".gitattributes": "*.txt eol=crlf\n", "notes.txt": b"one\r\n"})
    _, check = submodule(world)
    world.commit()
    write(world.workspace, {"README.md": "An uncommitted project."})
    os.utime(world.workspace / "notes.txt", (1, 1))
    write(world.workspace, {".git/info/attributes": "*.txt filter=trap"})
    world.git("config", "filter.trap.clean", f"touch {world.root}/sprung; cat")
    world.git("config", "filter.trap.required", "true")
    world.script([Shell(r"printf 'two\r\n' >> notes.txt"), HELLO])
    verdict = world.run(base="HEAD", checks=[check, "grep project README.md"]).verdict
    assert (verdict.applied, verdict.artifacts) == (True, ["hello.txt", "notes.txt"])
    assert (world.workspace / "notes.txt").read_bytes() == b"one\r\ntwo\r\n"
    assert not (world.root / "sprung").exists()


def test_what_setup_makes_serves_every_check_and_is_not_the_work(world):
    world.configure(f'[workspaces."{world.workspace}"]\nsetup = "touch lock.json"\n')
    verdict = world.run(checks=["true", "test -f lock.json"]).verdict
    assert (verdict.artifacts, verdict.checks[1].passed_on_base) == (["hello.txt"], True)


def test_locked_files_and_folders_in_a_checkout_do_no_harm(world):
    lock_up = "mkdir -p ro/in && touch ro/in/file && chmod 555 ro/in ro"
    world.script([HELLO, Shell("echo x > secret; chmod 000 secret")])
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    command = [*(as_a_user if os.getuid() == 0 else []), COMMAND, "run", "Work.", "-c", lock_up]
    subprocess.run(command, env=world.env, cwd=world.workspace, check=True, capture_output=True)
    assert (world.workspace / "secret").read_text() == "x\n"


def test_tools_that_live_in_the_users_cache_are_found(world):
    write(world.home, {".cache/ms-playwright/browser": ""})
    assert world.run(checks="test -f $XDG_CACHE_HOME/ms-playwright/browser").state == "accepted"


def test_undo_brings_a_private_file_back_private(world):
    (world.workspace / "README.md").chmod(0o600)
    world.script([HELLO, Shell("unlink README.md")])
    world.conductor.undo(world.run().run_id)
    assert (world.workspace / "README.md").stat().st_mode & 0o777 == 0o600


def test_a_private_file_comes_back_private_after_an_undo_that_failed(world, monkeypatch):
    def fail_on_the_readme(descriptor):
        if "README" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError("No space left on device")

    (world.workspace / "README.md").chmod(0o600)
    world.script([HELLO, Shell("unlink README.md")])
    run_id = world.run().run_id
    monkeypatch.setattr(os, "fsync", fail_on_the_readme)
    with pytest.raises(Refused, match="No space"):
        world.conductor.undo(run_id)
    monkeypatch.undo()
    world.conductor.undo(run_id)
    assert (world.workspace / "README.md").stat().st_mode & 0o777 == 0o600


def test_work_past_the_limit_is_still_kept(world):
    world.env["CONDUCTOR_MAX_WORKSPACE_GB"] = "0.001"
    world.script([HELLO, Shell("head -c 2000000 /dev/zero > huge")])
    status = world.run()
    patch = (world.folder(status.run_id) / "changes.patch").read_text()
    assert (status.error.code, "+hello" in patch, "huge" in patch) == ("cannot_verify", True, False)


def run_while_the_user_edits(world, edits, **options):
    write(world.workspace, {"notes": LINES, ".gitignore": "ignored\n"})
    gate = Gate(receipt())
    world.script([Shell(options.pop("work", "sed -i 's/line 2$/worker/' notes")), HELLO, gate])
    run_id = world.start(**options)
    gate.wait()
    write(world.workspace, edits)
    before = contents(world.workspace)
    gate.open()
    return world.finish(run_id), before


def test_a_folder_that_moved_is_merged_and_checked_again(world):
    status, _ = run_while_the_user_edits(world, {"notes": LINES.replace("line 17", "user")})
    assert status.verdict.applied
    merged = LINES.replace("line 17", "user").replace("line 2\n", "worker\n")
    assert (world.workspace / "notes").read_text() == merged
    assert "c1 on the merged tree: exit 0" in world.conductor.capture(status.run_id).screen
    world.commit()
    assert world.git("rev-parse", "HEAD^{tree}").strip() == status.verdict.tree


def test_a_conflict_writes_nothing_and_can_be_retried(world):
    status, before = run_while_the_user_edits(world, {"notes": LINES.replace("line 2\n", "user\n")})
    assert (status.state, status.verdict.applied) == ("accepted", False)
    assert "notes" in status.verdict.not_applied_reason
    assert contents(world.workspace) == before

    write(world.workspace, {"notes": LINES})
    assert world.conductor.apply(status.run_id).verdict.applied
    assert "worker" in (world.workspace / "notes").read_text()


def test_a_merge_that_fails_a_check_writes_nothing(world):
    status, before = run_while_the_user_edits(world, {"veto": ""}, checks="test ! -e veto")
    assert "fails caller-1" in status.verdict.not_applied_reason
    assert contents(world.workspace) == before


def test_an_ignored_file_of_the_users_is_never_overwritten(world):
    status, before = run_while_the_user_edits(
        world, {"ignored": "precious"}, work=": > .gitignore; echo mine > ignored"
    )
    assert "ignored" in status.verdict.not_applied_reason
    assert contents(world.workspace) == before


def test_apply_later_then_undo_keeps_the_users_own_changes(world):
    before = contents(world.workspace)
    run_id = world.run(apply=False).run_id
    assert contents(world.workspace) == before
    assert all(world.conductor.apply(run_id).verdict.applied for _ in range(2))

    write(world.workspace, {"mine": "later"})
    assert not world.conductor.undo(run_id).verdict.applied
    assert contents(world.workspace) == before | {"mine": (b"later", False)}
    with pytest.raises(Refused, match="nothing to undo"):
        world.conductor.undo(run_id)

    assert world.conductor.apply(run_id).verdict.applied
    write(world.workspace, {"hello.txt": "edited since"})
    with pytest.raises(Refused, match=r"conflict in hello\.txt"):
        world.conductor.undo(run_id)
    assert (world.workspace / "hello.txt").read_text() == "edited since"


def test_rejected_work_cannot_be_applied(world):
    with pytest.raises(Refused, match="only accepted work"):
        world.conductor.apply(world.run(checks="false").run_id)


def test_a_crash_in_the_middle_of_an_apply_loses_nothing(world):
    write(world.workspace, {f"f{n:04}": "old" for n in range(3000)})
    world.script([HELLO, Shell("for f in f*; do echo new > $f; done")])
    run_id = world.start()
    runner = until(lambda: world.runner(run_id))
    until(lambda: (world.workspace / "f0000").read_text() != "old")
    runner.kill()

    assert world.finish(run_id).verdict.applied
    assert {path.read_text() for path in world.workspace.glob("f*")} == {"new\n"}
    assert len(os.listdir(world.workspace)) == 3002


def test_a_cached_checkout_carries_nothing_over(world):
    write(world.workspace, {f"src/file{n}": "clean" for n in range(800)} | {".gitignore": "junk\n"})
    world.script([Shell("echo dirty > src/file1; touch junk stray; mkdir src/.git")])
    first = world.run(checks="touch junk; echo dirty > src/file2; false", max_attempts=1)
    until(lambda: not world.leftovers([first.run_id]))
    assert len(list(world.state.glob("workspaces/*/spares/*"))) == 2

    clean = "! grep -rq dirty src && test ! -e junk -a ! -e stray"
    world.script([Shell(f"{clean} && {HELLO.command}")])
    assert world.run(checks=[clean, HELLO_CHECK]).verdict.artifacts == ["hello.txt"]


async def test_an_edit_in_the_second_of_the_checkout_is_seen_though_it_hides_its_time(world):
    def sneak(file):
        before = file.stat()
        file.write_text("FILE 7")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    write(world.workspace, MANY)
    run = Run.new(StateFolder(world.state))
    workspace = Workspace(world.workspace, run, Settings.load(world.env))
    base = await workspace.snapshot()
    for number in range(6):  # Now and then the clock ticks over, and git's own rule takes the case.
        (folder := run.work / f"{number}/checkout").mkdir(parents=True)
        sandbox = Sandbox(world.workspace, folder, run.work, world.state, Environment({}))
        checkout = Checkout(workspace, Snapshot(base=base, start=base), sandbox)
        await checkout.reset(base)
        sneak(folder / "src/7")
        if number % 2:
            changes = await workspace.trees.changes(base, await checkout.capture())
            assert [change.path for change in changes] == ["src/7"]
        else:
            await checkout.reset(base)
            assert (folder / "src/7").read_text() == "file 7"


def test_a_workspace_past_the_limit_ends_with_the_remedy(world):
    world.env["CONDUCTOR_MAX_WORKSPACE_FILES"] = "3"
    write(world.workspace, dict.fromkeys("abcd", ""))
    assert "CONDUCTOR_MAX_WORKSPACE_FILES" in world.run().error.message
