"""Registering the server with a host, and taking it out again."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
import typer

from conductor_mcp.agents import AGENTS, roster
from conductor_mcp.agents.claude import config as claude
from conductor_mcp.agents.codex import config as codex
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings, xdg_folder
from conductor_mcp.store.skills import SKILLS
from conductor_mcp.system.environment import search_path
from conductor_mcp.system.files import remove, write_atomically

NAME = "conductor"
SKILL = "conductor-delegate"
Entry = dict[str, Any]
_PLACES = (
    *("CONDUCTOR_STATE_DIR", "CONDUCTOR_CONFIG_FILE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"),
    *("CODEX_HOME", "CLAUDE_CONFIG_DIR", "DSH_HOME", "DSH_BIN"),
    *(f"CONDUCTOR_{agent.upper()}_BIN" for agent in AGENTS),
)
"""Variables that say where things are. They hold no secret, so their values go into the entry."""
_FORWARDED = (
    *("CONDUCTOR_", "ANTHROPIC_", "DEEPSEEK_", "OPENAI_", "DSH_"),
    *("CLAUDE_CODE_USE_", "CLAUDE_CODE_SKIP_", "CLAUDE_CODE_DISABLE_"),
    *("AWS_", "AZURE_", "GOOGLE_", "VERTEX_", "CLOUD_ML_"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("SSL_CERT_", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),  # The way to the keyring.
)


@dataclass(frozen=True)
class JsonHost:
    file: Path
    skills: Path | None
    table: str = "mcpServers"
    passes_keys: bool = True

    def entry(self, settings: Settings) -> Entry:
        # By module, since a command's shim may move, or find another Python on a thin PATH.
        env = {name: settings.env[name] for name in _PLACES if settings.env.get(name)}
        command = {"command": sys.executable, "args": ["-P", "-m", "conductor_mcp", "serve"]}
        return command | {"env": {"PATH": search_path(settings)} | env}

    def shown(self, entry: Entry) -> str:
        return json.dumps({self.table: {NAME: entry}}, indent=2)

    def write(self, entry: Entry | None, settings: Settings) -> None:
        config = self._parse(self.file.read_text("utf-8-sig") if self.file.exists() else "")
        before = config.get(self.table, {}).get(NAME)
        if entry and before:  # What the user added to the entry, such as a key, stays.
            entry = dict(before) | entry | {"env": dict(before.get("env", {})) | entry["env"]}
        if entry != before:
            self._change(config, entry, settings)

    def _change(self, config: Any, entry: Entry | None, settings: Settings) -> None:
        servers = config.setdefault(self.table, {})
        if entry:
            servers[NAME] = entry
        else:
            del servers[NAME]
        target = self.file.resolve()  # A link into a dotfiles repository stays a link.
        mode = target.stat().st_mode if target.exists() else 0o600
        write_atomically(target, self._dump(config).encode())
        target.chmod(mode)

    def _parse(self, text: str) -> Any:
        config = json.loads(text.strip() or "{}")
        if not isinstance(config, dict) or not isinstance(config.get(self.table, {}), dict):
            raise ValueError(f"{self.table} is not an object")
        return config

    def _dump(self, config: Any) -> str:
        return json.dumps(config, indent=2, ensure_ascii=False) + "\n"


class ClaudeCode(JsonHost):
    """Through its own command: it rewrites its file all the time, under a lock of its own."""

    def _change(self, config: Any, entry: Entry | None, settings: Settings) -> None:
        if NAME in config.get(self.table, {}):
            _host_command("claude", settings, "remove", "--scope", "user", NAME)
        if entry:
            _host_command(
                "claude", settings, "add-json", "--scope", "user", NAME, json.dumps(entry)
            )


class Codex(JsonHost):
    """`codex mcp add` can set neither forwarded variables nor timeouts, so the file is edited."""

    def entry(self, settings: Settings) -> Entry:
        forwarded = {name for name in settings.env if name.upper().startswith(_FORWARDED)}
        forwarded |= {*roster.key_names(settings), "CONDUCTOR_RUN_ID"}
        timeouts = {"startup_timeout_sec": 30, "tool_timeout_sec": 70}
        return super().entry(settings) | {"env_vars": sorted(forwarded - set(_PLACES))} | timeouts

    def shown(self, entry: Entry) -> str:
        return tomlkit.dumps({self.table: {NAME: entry}})

    def _parse(self, text: str) -> Any:
        return tomlkit.parse(text)

    def _dump(self, config: Any) -> str:
        if not config[self.table]:
            del config[self.table]
        return tomlkit.dumps(config)


def hosts(settings: Settings) -> dict[str, JsonHost]:
    home, env = settings.home, settings.env
    mac = sys.platform == "darwin"
    apps = home / "Library/Application Support" if mac else xdg_folder(env, "CONFIG", ".config")
    return {
        "claude-desktop": JsonHost(
            apps / "Claude/claude_desktop_config.json", None, passes_keys=False
        ),
        "claude-code": ClaudeCode(
            claude.account_file(settings), claude.folder(settings) / "skills"
        ),
        "codex": Codex(
            codex.folder(settings) / "config.toml", home / ".agents/skills", "mcp_servers"
        ),
        "cursor": JsonHost(home / ".cursor/mcp.json", home / ".cursor/skills", passes_keys=False),
        "vscode": JsonHost(apps / "Code/User/mcp.json", home / ".copilot/skills", "servers"),
    }


def register(name: str, *, print_only: bool, undo: bool, skill: bool | None) -> None:
    settings = Settings.load()
    known, name = hosts(settings), "-".join(name.lower().replace("_", " ").split())
    if not (host := known.get(name.replace("vs-code", "vscode"))):
        raise Refused("invalid_argument", f"Unknown host {name!r}. Use one of: {', '.join(known)}.")
    entry = host.entry(settings)
    if print_only:
        print(host.shown(entry))
        return
    try:
        host.write(None if undo else entry, settings)
    except ValueError as error:
        raise Refused(
            "invalid_settings",
            f"{host.file} was left alone, since it cannot be rewritten faithfully: {error}. Remove "
            f"any comments, or paste in the entry from: conductor-mcp install {name} --print",
        ) from None
    if undo:
        if host.skills:
            remove(host.skills / SKILL)
        print(f"Removed {NAME} from {host.file}.")
        return
    print(f"Registered {NAME} in {host.file}. Restart the host to load it.")
    in_shell = [key for key in roster.key_names(settings) if os.environ.get(key)]
    if in_shell and not host.passes_keys:
        keys = ", ".join(in_shell)
        print(f"This host will not see {keys}: put them under [env] in {settings.config_file}.")
    if host.skills:
        _offer_skill(host.skills, skill)


def copy_skills(folder: Path, pattern: str) -> None:
    for skill in sorted(SKILLS.glob(pattern)):
        shutil.copytree(skill, folder / skill.name, dirs_exist_ok=True)
        print(f"Copied {folder / skill.name}")


def _offer_skill(folder: Path, wanted: bool | None) -> None:
    if wanted is None and (folder / SKILL).exists():
        return
    if wanted is None and sys.stdin.isatty():
        wanted = typer.confirm(f"Add the skill that teaches it to delegate, in {folder}?", True)
    if wanted:
        copy_skills(folder, SKILL)
    elif wanted is None:
        print(f"Add --skill to also copy {SKILL}, which teaches the host to write good checks.")


def _host_command(agent: AgentName, settings: Settings, *args: str) -> None:
    if (program := AGENTS[agent].locate(settings)) is None:
        raise Refused("missing_tool", AGENTS[agent].not_found(settings))
    result = subprocess.run([program, "mcp", *args], capture_output=True, text=True, check=False)
    if result.returncode:
        cause = (result.stderr or result.stdout).strip()
        raise Refused("missing_tool", f"{agent} mcp {args[0]} failed: {cause}")
