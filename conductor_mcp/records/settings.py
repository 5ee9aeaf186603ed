"""The operator's settings: CONDUCTOR_* variables over config.toml."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from conductor_mcp.records.base import AGENT_NAMES, AgentName, Model
from conductor_mcp.records.errors import Refused, explain
from conductor_mcp.records.request import AbsolutePath, Agent, AgentOrAuto, one_or_many


def _path_list(value: Any) -> Any:
    return list(filter(None, value.split(os.pathsep))) if isinstance(value, str) else value


def _names(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def xdg_folder(environ: Mapping[str, str], kind: str, default: str) -> Path:
    given = Path(environ.get(f"XDG_{kind}_HOME", ""))
    return given if given.is_absolute() else Path(environ.get("HOME") or Path.home(), default)


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


class Table(Model):
    model_config = ConfigDict(extra="forbid")


class WorkspaceSettings(Table):
    setup: str | None = None
    setup_network: bool = False
    carry: Annotated[list[str], BeforeValidator(one_or_many)] = []
    dependencies: Annotated[list[str], BeforeValidator(one_or_many)] = []


class Price(Table):
    """US dollars per million tokens."""

    input: float
    cached: float = 0
    output: float


class Settings(Table):
    state_dir: AbsolutePath
    config_file: AbsolutePath
    max_parallel: int = Field(4, ge=1)
    max_queue: int = Field(500, ge=1)
    max_workspace_files: int = Field(1_000_000, ge=1)
    max_workspace_gb: float = Field(20, gt=0)
    check_timeout_seconds: float = Field(900, gt=0)
    manager_timeout_seconds: float = Field(600, gt=0)
    stall_seconds: float = Field(900, gt=0)
    retention_days: float | None = Field(None, gt=0)
    sandbox: bool = True
    manager: AgentOrAuto = "auto"
    advisor: Agent = "claude"
    programs: dict[AgentName, str] = {}
    """Each agent's `<name>_bin` setting."""
    dsh_provider: Annotated[
        Literal["deepseek", "anthropic", "openai", "openai-compatible"], BeforeValidator(lower)
    ] = "deepseek"
    dsh_model: str | None = None
    dsh_base_url: str | None = None
    dsh_key_variable: str | None = None
    dsh_context_tokens: int = Field(128_000, ge=8000)
    http_token: str | None = Field(None, repr=False)
    allowed_roots: Annotated[list[AbsolutePath], BeforeValidator(_path_list)] = []
    allowed_hosts: Annotated[list[str], BeforeValidator(_names)] = []
    prices: dict[AgentName, Price] = {}
    workspaces: dict[AbsolutePath, WorkspaceSettings] = {}
    env: dict[str, str] = Field({}, repr=False)
    """The environment of agents and checks: the file's `[env]` under the process's own."""

    @classmethod
    def load(cls, environ: Mapping[str, str] = os.environ) -> Self:
        default_file = xdg_folder(environ, "CONFIG", ".config") / "conductor-mcp/config.toml"
        file = Path(environ.get("CONDUCTOR_CONFIG_FILE") or default_file)
        try:
            file = file.expanduser()
            saved = tomllib.loads(file.read_text("utf-8-sig")) if file.exists() else {}
        except (OSError, ValueError) as error:
            raise Refused("invalid_settings", f"Cannot read {file}: {error}. Mend it.") from None
        state_dir = xdg_folder(environ, "STATE", ".local/state") / "conductor-mcp"
        values: dict[str, Any] = {"state_dir": state_dir, "config_file": file}
        values |= {name.lower(): value for name, value in saved.items()}
        for name in cls.names():
            if value := environ.get(f"CONDUCTOR_{name.upper()}", "").strip():
                values[name] = value
        for name in values.keys() - cls.names():
            raise Refused("invalid_settings", f"{file} has no setting {name}. {cls._advice(name)}")
        programs = {agent: values.pop(f"{agent}_bin", None) for agent in AGENT_NAMES}
        values["programs"] = {agent: path for agent, path in programs.items() if path}
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            raise Refused(
                "invalid_settings",
                f"Bad setting {explain(error)}. Mend it in {file} or in its CONDUCTOR_ variable.",
            ) from None
        # Hosts pass a variable that the user left unset as an empty one.
        settings.env |= {k: v for k, v in environ.items() if v or k not in settings.env}
        settings.state_dir = settings.state_dir.resolve()
        return settings

    @classmethod
    def names(cls) -> set[str]:
        """The settings, as the file spells them."""
        return cls.model_fields.keys() - {"programs"} | {f"{agent}_bin" for agent in AGENT_NAMES}

    @classmethod
    def _advice(cls, unknown: str) -> str:
        from difflib import get_close_matches

        if unknown.endswith(("_api_key", "_base_url", "_auth_token")):
            return f"Put {unknown.upper()} under [env]."
        close = get_close_matches(unknown, cls.names(), 1)
        return f"Did you mean {close[0]}?" if close else "Remove it."

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    def of_workspace(self, workspace: Path) -> WorkspaceSettings:
        matches = (table for path, table in self.workspaces.items() if path.resolve() == workspace)
        return next(matches, WorkspaceSettings())
