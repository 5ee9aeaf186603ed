"""A private git store for one workspace: trees, and the differences between them.

It holds the files' raw bytes. No filter, line-ending rule, hook or setting of the user's or of a
worker's takes part, and no object is borrowed from a repository that might be pruned.
"""

import json
import os
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from conductor_mcp.system.files import remove, write_atomically
from conductor_mcp.system.text import listing
from conductor_mcp.workspace.git import Git, GitError

RAW_BYTES = "* -text -filter -ident -working-tree-encoding !eol !diff !merge\n"
_CONFIG = """[core]
repositoryformatversion = 0
compression = 0
quotePath = false
hooksPath = /dev/null
protectNTFS = false
fsync = objects
[gc]
auto = 0
"""


@dataclass(frozen=True)
class Entry:
    mode: str
    blob: str

    @property
    def is_link(self) -> bool:
        return self.mode == "120000"

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


@dataclass(frozen=True)
class Change:
    path: str
    old: Entry | None
    new: Entry | None

    @property
    def name(self) -> str:
        return display_name(self.path)


def display_name(path: str) -> str:
    """The path as text: bytes that are not UTF-8 are spelt out."""
    return os.fsencode(path).decode(errors="backslashreplace")


class Conflict(Exception):
    """The user's folder and the work both changed these paths."""

    def __init__(self, paths: Iterable[str]) -> None:
        super().__init__(listing(sorted(set(map(display_name, paths)))))


def write_git_dir(path: Path, files: Mapping[str, str]) -> None:
    """What `git init` would make, without starting a process."""
    for folder in ("objects/info", "objects/pack", "refs/heads"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    for name, text in {"info/attributes": RAW_BYTES, **files}.items():
        write_atomically(path / name, os.fsencode(text), durable=False)


class Trees:
    def __init__(self, program: str, folder: Path, scratch: Path) -> None:
        self.folder = folder
        self.objects = folder / "git/objects"
        self._scratch = scratch
        self._changes: dict[tuple[str, str], list[Change]] = {}
        env = {"GIT_DIR": str(folder / "git"), "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
        self.git = Git(program, folder, env)
        scratch.mkdir(parents=True, exist_ok=True)
        if not ((config := folder / "git/config").exists() and config.read_text() == _CONFIG):
            write_git_dir(folder / "git", {"HEAD": "ref: refs/heads/none\n", "config": _CONFIG})

    async def changes(self, old: str, new: str) -> list[Change]:
        if (old, new) not in self._changes:
            self._changes[old, new] = [] if old == new else await self._compare(old, new)
        return self._changes[old, new]

    async def _compare(self, old: str, new: str) -> list[Change]:
        fields = await self.git.names("diff-tree", "-r", "-z", "--no-renames", old, new)
        found = []
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, kind = header[1:].split()
            before = None if kind == "A" else Entry(old_mode, old_blob)
            found.append(Change(path, before, None if kind == "D" else Entry(new_mode, new_blob)))
        return found

    async def write_diff(self, old: str, new: str, file: Path, *, binary: bool) -> None:
        draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
        file.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as out:
            await self.git("diff-tree", "-M", "--binary" if binary else "-p", old, new, to=out)
        draft.replace(file)

    async def texts(self, entries: Iterable[Entry | None]) -> dict[Entry | None, str]:
        """The content of each entry, in one call. No entry has no text."""
        wanted = list(set(filter(None, entries)))
        texts: dict[Entry | None, str] = {None: ""}
        if wanted:
            ids = "\n".join(entry.blob for entry in wanted).encode()
            data, start = await self.git("cat-file", "--batch=%(objectsize)", input=ids), 0
            for entry in wanted:
                body = data.index(b"\n", start) + 1
                end = body + int(data[start:body])
                texts[entry], start = os.fsdecode(data[body:end]), end + 1
        return texts

    async def store(self, text: str) -> str:
        return await self.git.line("hash-object", "-w", "--stdin", input=os.fsencode(text))

    async def commit(self, tree: str, parent: str | None) -> str:
        who = "conductor-mcp <> 946684800 +0000"
        header = [f"tree {tree}", *([f"parent {parent}"] if parent else [])]
        text = "\n".join([*header, f"author {who}", f"committer {who}", "", "Before the task\n"])
        options = ("-w", "-t", "commit", "--literally", "--stdin")
        return await self.git.line("hash-object", *options, input=text.encode())

    async def edit(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """`tree` with these paths set, or removed where the entry is None."""
        if not entries:
            return tree
        async with self._index(tree) as git:
            await _set(git, entries)
            return await git.line("write-tree")

    async def export(self, entries: Mapping[str, Entry | None], folder: Path) -> None:
        """Write these entries as files under `folder`."""
        remove(folder)
        folder.mkdir(parents=True)
        if any(entries.values()):
            async with self._index() as git:
                await _set(git, entries)
                await git.using(folder=folder)("checkout-index", "--all")

    async def merge(self, base: str, ours: str, theirs: str) -> str:
        """Carry the step from `base` to `theirs` over to `ours`, three ways."""
        if base in (ours, theirs) or ours == theirs:
            return ours if base == theirs else theirs
        mine = {change.path: change.new for change in await self.changes(base, ours)}
        changes = await self.changes(base, theirs)
        shared = {c.path: c.new for c in changes if c.path in mine and mine[c.path] == c.new}
        contested = [c.path for c in changes if c.path in mine and c.path not in shared]
        base = await self.edit(base, shared)
        patch = await self.git("diff-tree", "--binary", "--no-renames", base, theirs)
        if not patch:
            return ours
        async with self._index(ours) as git:
            try:
                await git("apply", "--cached", "--3way", input=patch)
            except GitError:
                unmerged = await git.names("ls-files", "-z", "--unmerged")
                paths = [line.split("\t", 1)[1] for line in unmerged]
                raise Conflict(paths or contested or mine) from None
            return await git.line("write-tree")

    async def copy_from(self, objects: Path, tree: str) -> None:
        """Copy a tree here from another repository's `objects`, which is only read."""
        quoted = json.dumps(str(objects), ensure_ascii=False)  # A colon would start a second path.
        git = replace(self.git, env={**self.git.env, "GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted})
        options = ("-q", "--revs", "--window=0", self.objects / "pack/pack")
        await git("pack-objects", *options, input=f"{tree}\n".encode())

    @asynccontextmanager
    async def _index(self, tree: str | None = None) -> AsyncIterator[Git]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            git = self.git.using(index=Path(folder, "index"), folder=Path(folder))
            if tree:
                await git("read-tree", tree)
            yield git


async def _set(git: Git, entries: Mapping[str, Entry | None]) -> None:
    lines = (
        f"{entry.mode} {entry.blob}\t{path}" if entry else f"0 {'0' * 40}\t{path}"
        for path, entry in entries.items()
    )
    await git.feed("update-index", "--index-info", lines=lines)
