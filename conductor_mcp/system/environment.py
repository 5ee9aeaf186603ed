"""Finding programs on a thin PATH, and telling keys from other variables."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings

RUN_VARIABLE = "CONDUCTOR_RUN_ID"
"""Marks every process of a run: it bars a worker from delegating, and finds strays."""

_SECRET_NAME = re.compile(
    r"(^|_)((API|ACCESS|SECRET)?KEY|(AUTH)?TOKEN|SECRETS?|CREDENTIALS?|PAT|PASS|CUSTOM_HEADERS)(_|$)"
    r"|PASSW(OR)?D|^SSH_AUTH_SOCK$",
    re.IGNORECASE,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
_HOST_ONLY = re.compile(
    r"CLAUDECODE|AI_AGENT|CLAUDE_PROJECT_DIR|CLAUDE_ENV_FILE"
    r"|CLAUDE_CODE_(ENTRYPOINT|SESSION_ID|SSE_PORT|MESSAGING_.*|LAUNCHED_BY_.*|CHILD_.*)"
    r"|CODEX_(SANDBOX.*|THREAD_ID|SESSION_ID|CI)|CONDUCTOR_.*|TMUX.*|(OLD)?PWD"
    r"|CARGO_TARGET_DIR"
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|CONFIG_(COUNT|KEY_.*|VALUE_.*))"
)
_HOME_BINS = (
    ".local/bin",
    ".claude/local",
    ".npm-global/bin",
    ".volta/bin",
    ".bun/bin",
    ".cargo/bin",
    ".asdf/shims",
    ".local/share/mise/shims",
    ".local/share/pnpm",
    ".nix-profile/bin",
    ".linuxbrew/bin",
)
_SYSTEM_BINS = "/opt/homebrew/bin:/home/linuxbrew/.linuxbrew/bin:/usr/local/bin:/usr/bin:/bin"
_CREDENTIALS = (
    *(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".netrc", ".npmrc", ".pypirc", ".pgpass"),
    *(".git-credentials", ".config/git/credentials", ".config/gh", ".config/gcloud"),
    *(".docker/config.json", ".cargo/credentials", ".cargo/credentials.toml"),
    *(".cache/huggingface/token", ".local/share/keyrings", "Library/Keychains"),
    *(".dsh", ".claude.json", ".config/anthropic", ".cursor/mcp.json"),
    *(".config/Claude", "Library/Application Support/Claude"),
    *(".config/Code/User/mcp.json", "Library/Application Support/Code/User/mcp.json"),
)


def search_path(settings: Settings) -> str:
    """The host's PATH, then the places where installers put programs."""
    home = settings.home
    nvm = home.glob(".nvm/versions/node/*/bin")
    newest_first = sorted(nvm, key=lambda bin: _numbers(bin.parent.name), reverse=True)
    usual = [*(home / name for name in _HOME_BINS), *newest_first, *_SYSTEM_BINS.split(":")]
    given = filter(os.path.isabs, settings.env.get("PATH", "").split(os.pathsep))
    return os.pathsep.join(dict.fromkeys([*given, *filter(os.path.isdir, map(str, usual))]))


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def find(program: str, settings: Settings) -> str | None:
    found = shutil.which(os.path.expanduser(program), path=search_path(settings))
    return found and os.path.abspath(found)


def shell() -> str:
    return shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh"


def install_command(package: str) -> str:
    if sys.platform == "darwin":
        return f"brew install {package}"
    managers = {"dnf": "dnf install", "pacman": "pacman -S", "zypper": "zypper install"}
    known = (command for name, command in managers.items() if Path("/usr/bin", name).exists())
    return f"sudo {next(known, 'apt-get install')} {package}"


def require(program: str, settings: Settings, package: str | None = None) -> str:
    if found := find(program, settings):
        return found
    remedy = install_command(package or program)
    raise Refused("missing_tool", f"{program} was not found. Install it: {remedy}")


@dataclass(frozen=True)
class Environment:
    """A run's variables. Agents get them all; their commands and the checks get no secret."""

    variables: Mapping[str, str]
    key_names: Iterable[str] = ()
    """Variables known to hold a key, whatever they are called."""

    @classmethod
    def of(cls, settings: Settings, key_names: Iterable[str], run_id: str) -> "Environment":
        variables = {k: v for k, v in settings.env.items() if not _HOST_ONLY.fullmatch(k)}
        variables.setdefault("LANG", "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8")
        variables |= {"HOME": str(settings.home), "PATH": search_path(settings)}
        return cls(variables | {RUN_VARIABLE: run_id}, list(key_names))

    @cached_property
    def secrets(self) -> dict[str, str]:
        return {
            name: value
            for name, value in self.variables.items()
            if name in self.key_names
            or _SECRET_NAME.search(name)
            or _URL_WITH_PASSWORD.search(value)
        }

    def program(self, name: str) -> str:
        return shutil.which(name, path=self.variables["PATH"]) or name

    def redact(self, text: str) -> str:
        for value in self.secrets.values():
            if len(value) >= 8:  # A shorter value would match ordinary words.
                text = text.replace(value, "[redacted]")
        return text


def credential_files(settings: Settings) -> list[Path]:
    return [settings.home / name for name in _CREDENTIALS] + [settings.config_file]
