"""What the user's own repository says about the workspace. It is only ever read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings
from conductor_mcp.system.environment import require
from conductor_mcp.system.tasks import together
from conductor_mcp.workspace.git import Git, GitError

_SHA1_DIGITS = 40
_NAMES = ("refs/heads", "refs/remotes", "refs/tags")


def users_git(workspace: Path, settings: Settings) -> Git:
    env = {k: v for k, v in settings.env.items() if k in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")}
    env |= {"HOME": str(settings.home), "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    # Reading the index could start a file monitor, and an older git would fetch what it lacks.
    never = "'core.fsmonitor=false' 'protocol.allow=never'"
    env |= {"GIT_CONFIG_PARAMETERS": f"{never} 'safe.directory=*'"}
    return Git(require("git", settings), workspace, env)


async def resolve_base(git: Git, ref: str) -> str:
    """The commit that `ref` names now, since a branch may move while the run is queued."""
    try:
        commit = await git.line("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        message = f"base {ref!r} is no commit in {git.cwd}. Give a branch, tag or commit id."
        raise Refused("invalid_argument", message) from None
    if len(commit) != _SHA1_DIGITS:
        message = "base works only in SHA-1 repositories. Check the ref out, and leave base out."
        raise Refused("invalid_argument", message)
    return commit


async def changed_since(git: Git, commit: str) -> set[str]:
    """The files that differ from `commit`. No filter runs, since LFS's would write to .git."""
    keys = await git.names("config", "-z", "--list", "--name-only")
    off = [word for key in keys if key.startswith("filter.") for word in ("-c", f"{key}=")]
    # Unlike a list of names, this leaves out files that were touched but are the same.
    options = ("-z", "--numstat", "--no-renames", "--relative", "--ignore-submodules")
    counts = await git.names(*off, "diff-index", *options, commit)
    return {line.split("\t", 2)[2] for line in counts}


@dataclass(frozen=True)
class Origin:
    """Empty for a plain folder."""

    tracked: list[str] = field(default_factory=list)
    ignore_rules: str = ""
    """Those that come from outside the workspace: global, info/exclude and parent folders'."""
    ignore_case: bool = False
    git_dir: Path | None = None
    head: str | None = None
    """Only where a checkout can continue its history: in a whole repository of SHA-1 objects."""
    refs: str = ""
    """That history's branches and tags, as in a packed-refs file."""

    @classmethod
    async def read(cls, git: Git) -> "Origin":
        workspace = git.cwd
        if not any((folder / ".git").exists() for folder in (workspace, *workspace.parents)):
            return cls()
        try:
            query = ("--show-toplevel", "--git-common-dir", "--revs-only", "HEAD")
            top, common, *head = (await git.line("rev-parse", *query)).split("\n")
        except GitError:  # A .git that is no repository.
            return cls()
        default = Path(git.env.get("XDG_CONFIG_HOME") or f"{git.env['HOME']}/.config", "git/ignore")
        tracked, refs, excludes, ignore_case = await together(
            git.names("ls-files", "-z", "--recurse-submodules"),
            git.line("for-each-ref", "--format=%(objectname) %(refname)", *_NAMES),
            git.line("config", "--path", "--default", default, "core.excludesFile"),
            git.line("config", "--bool", "--default", "false", "core.ignoreCase"),
        )
        if Path(top) != workspace and not tracked:
            with suppress(GitError):
                await git("check-ignore", "-q", workspace)
                return cls()  # The repository disowns it, and its rules would hide every file.
        git_dir = (workspace / common).resolve()
        rules = [*_lines(workspace / excludes), *_rules_from_above(workspace, Path(top), git_dir)]
        origin = cls(tracked, "\n".join(rules), ignore_case == "true", git_dir)
        fits = head and Path(top) == workspace and len(head[0]) == _SHA1_DIGITS
        return replace(origin, head=head[0], refs=refs and f"{refs}\n") if fits else origin


def _rules_from_above(workspace: Path, top: Path, git_dir: Path) -> Iterator[str]:
    """Ignore rules of the enclosing repository, rewritten to hold from the workspace down."""
    above = [folder for folder in reversed(workspace.parents) if folder.is_relative_to(top)]
    for folder, file in [(top, git_dir / "info/exclude"), *((f, f / ".gitignore") for f in above)]:
        descent = workspace.relative_to(folder).parts
        for line in _lines(file):
            sign, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
            if "/" not in pattern.rstrip("/") or pattern.startswith("**/"):
                yield line
                continue
            parts = pattern.lstrip("/").split("/")
            for name in descent:
                if parts and parts[0] != "**":
                    parts = parts[1:] if parts[0] and Path(name).match(parts[0]) else []
            if any(parts):
                yield f"{sign}/{'/'.join(parts)}"


def _lines(file: Path) -> list[str]:
    return file.read_text("utf-8-sig", "surrogateescape").splitlines() if file.is_file() else []
