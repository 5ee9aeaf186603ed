"""Codex, through a private app-server on stdio."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from conductor_mcp.agents.base import Agent
from conductor_mcp.agents.channel import Channel
from conductor_mcp.agents.codex import config
from conductor_mcp.agents.schema import Json, schema_of
from conductor_mcp.records.answers import Answer
from conductor_mcp.records.errors import Fault
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import Usage
from conductor_mcp.records.version import VERSION
from conductor_mcp.system.child import Launch
from conductor_mcp.system.text import one_line

_QUOTA_WORDS = ("LimitExceeded", "429")


class Codex(Agent):
    name = "codex"
    title = "Codex"
    install_hint = "Install it (npm install -g @openai/codex) or set CONDUCTOR_CODEX_BIN."
    login_hint = "Run `codex login`, or check the key variable that its config.toml names."
    history_row = b'"response_item"'

    _thread: str | None = None
    _turn_id: str | None = None
    _last_message: str | None = None
    _steered: anyio.Event | None = None
    _steer_taken = False

    @classmethod
    def key_names(cls, settings: Settings) -> list[str]:
        names = ["OPENAI_API_KEY", "CODEX_API_KEY"]
        for provider in config.saved(settings).get("model_providers", {}).values():
            names += [provider.get("env_key"), *provider.get("env_http_headers", {}).values()]
        return list(filter(None, names))

    @classmethod
    def login_files(cls, settings: Settings) -> list[Path]:
        folder = config.folder(settings)
        names = ("auth.json", "config.toml", ".credentials.json", ".env", "shell_snapshots")
        return [*(folder / name for name in names), *folder.glob("*.config.toml")]

    @classmethod
    def has_login(cls, settings: Settings) -> bool:
        saved = config.saved(settings)
        name = saved.get("model_provider", "openai")
        provider = saved.get("model_providers", {}).get(name, {})
        if name != "openai" and not provider.get("requires_openai_auth"):
            key = provider.get("env_key")
            return not key or bool(settings.env.get(key)) or key in config.dotenv_names(settings)
        in_keyring = saved.get("cli_auth_credentials_store") in ("keyring", "auto")
        return in_keyring or (config.folder(settings) / "auth.json").exists()

    def interface(self) -> Launch:
        resume = ["resume", self.conversation.id] if self.conversation.id else []
        return self._command(*resume, "--no-daemon", "--no-alt-screen", "-a", "never")

    def launch(self, answer: type[Answer]) -> Launch:
        self._thread = self._turn_id = None
        return self._command("app-server")

    def _command(self, *options: str) -> Launch:
        sandbox = self.seat.sandbox
        argv = [self.executable, *options, *config.options(self.seat)]
        # A command that one of the user's rules allows would run outside the sandbox.
        rules = [config.folder(self.seat.settings) / "rules"]
        masked = [folder for folder in rules if folder.is_dir()]
        if (sandbox.checkout / ".codex/rules").is_dir():
            masked.append(sandbox.root / ".codex/rules")
        argv = sandbox.around_agent(argv, sandbox.root, [], masked)
        return Launch(argv=argv, env=sandbox.agent_env, cwd=str(sandbox.checkout))

    async def _greet(self, channel: Channel) -> None:
        client = {"name": "conductor-mcp", "version": VERSION}
        capabilities = {"experimentalApi": True}  # For naming the permission profile.
        await channel.call("initialize", {"clientInfo": client, "capabilities": capabilities})
        await channel.send({"method": "initialized"})
        account = await channel.call("account/read", {})
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            raise self._auth_fault("it is logged out")
        if not (account.get("account") or self.has_login(self.seat.settings)):
            raise self._auth_fault("its provider's key variable is not set")

    async def _open_thread(self, channel: Channel) -> str:
        loaded = await channel.call("config/read", {"cwd": str(self.seat.sandbox.root)})
        servers = loaded.get("config", {}).get("mcp_servers") or {}
        # No `cwd`: with one, Codex saves the folder as trusted in the user's config.
        options = {
            "approvalPolicy": "never",
            "permissions": config.profile(self.seat),
            "config": {"mcp_servers": {name: {"enabled": False} for name in servers}},
        }
        if self.conversation.id:
            resume = {"threadId": self.conversation.id, "excludeTurns": True}
            opened = await self._resume(channel, "thread/resume", options | resume)
        else:
            opened = await channel.call(
                "thread/start", options | {"ephemeral": not self.seat.writes}
            )
        if (opened.get("activePermissionProfile") or {}).get("id") != config.profile(self.seat):
            remedy = "Update it, or have the profile allowed in its managed requirements.toml."
            raise Fault("agent_unavailable", f"Codex did not take our sandbox profile. {remedy}")
        self._joined(opened["thread"]["id"])
        return str(opened["thread"]["id"])

    async def _turn(self, channel: Channel, prompt: str, answer: type[Answer]) -> object:
        self._thread = self._thread or await self._open_thread(channel)
        self._last_message = None
        turn = {"threadId": self._thread, "input": [{"type": "text", "text": prompt}]}
        schema = schema_of(answer, strict=True)
        started = await channel.call("turn/start", turn | {"outputSchema": schema})
        self._turn_id, ended = started["turn"]["id"], None
        while ended is None or self._steered:
            match message := await channel.receive():
                case {"id": request_id, "method": _}:  # Nobody is there to approve or answer.
                    error = {"code": -32601, "message": "Not available in this session"}
                    await channel.send({"id": request_id, "error": error})
                case {"id": _} if self._steered:
                    self._steer_taken = "error" not in message
                    self._steered.set()
                    self._steered = None
                case {
                    "method": "turn/completed",
                    "params": {"turn": {"id": self._turn_id} as ended},
                }:
                    self._turn_id = None
                case {"params": {"threadId": self._thread}}:
                    self._dispatch(self._observe, message)
        if ended.get("status") != "completed":
            raise self._failure(ended.get("error") or {"message": ended.get("status")})
        return self._last_message

    async def _steer(self, channel: Channel, text: str) -> bool:
        if self._turn_id is None:
            return False
        answered = self._steered = anyio.Event()
        turn = {"threadId": self._thread, "expectedTurnId": self._turn_id}
        await channel.request("turn/steer", turn | {"input": [{"type": "text", "text": text}]})
        await answered.wait()
        return self._steer_taken

    async def close(self) -> None:
        self._turn_id = self._steered = None
        await super().close()

    def _transcripts(self) -> Iterable[Path]:
        return config.folder(self.seat.settings).glob(
            f"sessions/*/*/*/*-{self.conversation.id}.jsonl"
        )

    def _observe(self, message: Json) -> None:
        params = message["params"]
        match message["method"], params.get("item"):
            case "item/started", {"type": "commandExecution", "id": call_id, "command": command}:
                self.activity.command_started(call_id, _without_shell(command))
            case "item/completed", {"type": "commandExecution", "id": call_id} as item:
                output = item.get("aggregatedOutput") or ""
                self.activity.tool_ended(call_id, output, item.get("exitCode") == 0)
            case "item/completed", {"type": "fileChange", "changes": changes}:
                for change in changes:
                    self.activity.used_tool("edit", change["path"])
            case "item/completed", {"type": "agentMessage", "text": str(text)}:
                self._last_message = text
                if not text.startswith("{"):
                    self.activity.tell("said", text)
            case "thread/tokenUsage/updated", _ if params["turnId"] == self._turn_id:
                self._count(params["tokenUsage"]["last"])
            case "error", _ if params["willRetry"]:
                cause = params["error"].get("additionalDetails") or params["error"]["message"]
                self._retrying(one_line(cause), 401 if _is_auth(params["error"]) else None)

    def _count(self, usage: Json) -> None:
        cached = usage["cachedInputTokens"]
        fresh, output = usage["inputTokens"] - cached, usage["outputTokens"]
        self.seat.spend(Usage(input_tokens=fresh, cached_tokens=cached, output_tokens=output))

    def _failure(self, error: Json) -> Fault:
        cause = one_line(str(error.get("message")), 400)
        if _is_auth(error) or "Missing environment variable" in cause:
            return self._auth_fault(cause)
        if any(word in str(error.get("codexErrorInfo")) for word in _QUOTA_WORDS):
            return Fault("quota", f"Codex is out of quota: {cause}")
        if "modelNotFound" in str(error.get("codexErrorInfo")):
            return Fault("agent_unavailable", f"Codex has no such model: {cause}")
        return Fault("agent_crashed", f"Codex failed: {cause}")


def _is_auth(error: Json) -> bool:
    kind = str(error.get("codexErrorInfo"))
    return kind == "unauthorized" or "401" in kind


def _without_shell(command: str) -> str:
    """Codex reports `ls` as `/bin/bash -c ls`."""
    with suppress(ValueError):
        match shlex.split(command):
            case [_, "-c" | "-lc", script]:
                return script
    return command
