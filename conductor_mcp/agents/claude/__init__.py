"""Claude Code, headless, over stream-json."""

import json
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from conductor_mcp.agents.base import Agent
from conductor_mcp.agents.channel import Channel
from conductor_mcp.agents.claude import config
from conductor_mcp.agents.schema import Json, schema_of
from conductor_mcp.records.answers import Answer
from conductor_mcp.records.errors import Fault
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import Usage
from conductor_mcp.system.child import Launch
from conductor_mcp.system.files import write_atomically
from conductor_mcp.system.text import one_line

_HEADLESS = (
    *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--disable-slash-commands", "--replay-user-messages", "--permission-prompts", "none"),
)
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_CLOUDS = (f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE"))
_LOGIN_VARIABLES = (*_KEYS, *_CLOUDS)
_LOGGED_OUT = {"tokenSource": "none", "apiProvider": "firstParty"}
_LOGIN_ERRORS = ("authentication_failed", "oauth_org_not_allowed", "cloud_credential_error")


async def _control(channel: Channel, what: str) -> None:
    await channel.send(
        {"type": "control_request", "request_id": what, "request": {"subtype": what}}
    )


class Claude(Agent):
    name = "claude"
    title = "Claude Code"
    install_hint = (
        "Install it (npm install -g @anthropic-ai/claude-code) or set CONDUCTOR_CLAUDE_BIN."
    )
    login_hint = "Run `claude auth login`, or check ANTHROPIC_API_KEY."
    history_row = b'"parentUuid"'
    needs = ("socat",)

    _unheard: set[str] | None = None
    """Messages sent in this turn that Claude Code has not taken up yet."""
    _error = ""
    _resets_at: float | None = None

    @classmethod
    def key_names(cls, settings: Settings) -> list[str]:
        return list(_KEYS)

    @classmethod
    def login_files(cls, settings: Settings) -> list[Path]:
        names = (".credentials.json", "settings.json", ".claude.json", "backups")
        return [config.folder(settings) / name for name in names]

    @classmethod
    def has_login(cls, settings: Settings) -> bool:
        saved, account = config.saved(settings), config.account_file(settings)
        return (
            any(map((settings.env | saved.get("env", {})).get, _LOGIN_VARIABLES))
            or "apiKeyHelper" in saved
            or (config.folder(settings) / ".credentials.json").exists()
            or (account.exists() and b'"oauthAccount"' in account.read_bytes())
        )

    def interface(self) -> Launch:
        return self._command()

    async def close(self) -> None:
        if self._channel and self._unheard is not None:
            # Usage is reported only at a turn's end, so end the turn before the process.
            with anyio.move_on_after(0.3, shield=True), suppress(Fault):
                await _control(self._channel, "interrupt")
                while (event := await self._channel.receive()).get("type") != "result":
                    pass
                self._dispatch(self._count, event)
        self._unheard = None
        await super().close()

    def launch(self, answer: type[Answer]) -> Launch:
        return self._command(*_HEADLESS, "--json-schema", json.dumps(schema_of(answer)))

    @property
    def _tools(self) -> list[str]:
        return ["Read", "Glob", "Grep", *(["Bash", "Edit", "Write"] if self.seat.writes else [])]

    def _command(self, *options: str) -> Launch:
        seat, sandbox = self.seat, self.seat.sandbox
        argv = [self.executable, *options, "--restricted", "--strict-mcp-config"]
        argv += ["--tools", ",".join(self._tools)]
        if seat.writes:
            argv += ["--add-dir", str(sandbox.root), "--permission-mode", "acceptEdits"]
        else:
            argv += ["--permission-mode", "dontAsk", "--no-session-persistence"]
        if seat.model:
            argv.append(f"--model={seat.model}")
        if self.conversation.id:
            argv += ["--resume", self.conversation.id]
        else:
            self._joined(str(uuid.uuid4()))
            argv += ["--session-id", str(self.conversation.id)]
        theirs = config.saved(seat.settings)
        env = config.variables(seat, theirs)
        ours = config.of_seat(seat, theirs, env)
        # In a file, since a key helper's command may hold the key itself.
        file = seat.private / "settings.json"
        write_atomically(file, json.dumps(ours).encode(), durable=False)
        argv += ["--settings", str(file)]
        argv = sandbox.around_agent(argv, sandbox.root, [seat.private])
        return Launch(argv=argv, env=env, cwd=str(sandbox.checkout))

    async def _greet(self, channel: Channel) -> None:
        """It answers these before it reads on, so a prompt need not wait for them."""
        await _control(channel, "initialize")
        await _control(channel, "get_settings")

    async def _try_out(self, channel: Channel) -> None:
        await self._greet(channel)
        replies: list[Json] = []
        while len(replies) < 2:
            if (event := await channel.receive()).get("type") == "control_response":
                self._dispatch(self._observe, event)
                replies.append(event["response"].get("response") or {})
        if any(reply.get("account") == _LOGGED_OUT for reply in replies):
            raise self._auth_fault("it is logged out")

    async def _turn(self, channel: Channel, prompt: str, answer: type[Answer]) -> object:
        self._unheard, self._error = set(), ""
        await self._steer(channel, prompt)
        first = set(self._unheard)
        while True:
            event = await channel.receive()
            self._dispatch(self._observe, event)
            if event.get("type") != "result":
                continue
            self._dispatch(self._count, event)
            # A message that came too late for this turn starts another by itself.
            if event.get("is_error") or self._unheard <= first:
                self._unheard = None
                if event.get("is_error"):  # API failures have subtype "success".
                    raise self._failure(event)
                return event.get("structured_output")

    async def _steer(self, channel: Channel, text: str) -> bool:
        if self._unheard is None:
            return False
        self._unheard.add(message_id := str(uuid.uuid4()))
        message = {"role": "user", "content": text}
        await channel.send({"type": "user", "uuid": message_id, "message": message})
        return True

    def _transcripts(self) -> Iterable[Path]:
        return config.folder(self.seat.settings).glob(f"projects/*/{self.conversation.id}.jsonl")

    def _observe(self, event: Json) -> None:
        match event:
            case {"type": "user", "isReplay": True, "uuid": heard} if self._unheard:
                self._unheard.discard(heard)
            case {"type": "assistant", "error": error}:
                self._error = error
            case {"type": "assistant" | "user", "message": {"content": [*blocks]}}:
                for block in blocks:
                    self._observe_block(block, event["type"])
            case {"type": "system", "subtype": "init", "tools": tools}:
                if extra := set(tools) - {*self._tools, "StructuredOutput"}:
                    found = ", ".join(sorted(extra))
                    message = f"{self.title} has tools that it was not given ({found}). Update it."
                    raise Fault("agent_unavailable", message)
            case {"type": "control_response", "response": {"response": reply}}:
                self._require_confinement(reply)
            case {"type": "system", "subtype": "api_retry"}:
                status = event.get("error_status")
                self._retrying(f"{event.get('error')} ({status or 'no connection'})", status)
            case {"type": "rate_limit_event", "rate_limit_info": {"resetsAt": resets_at}}:
                self._resets_at = float(resets_at)

    def _require_confinement(self, reply: Json) -> None:
        """Managed settings outrank ours, and Bash would then run unasked and unconfined."""
        excluded = reply.get("effective", {}).get("sandbox", {}).get("excludedCommands")
        unconfined = excluded or reply.get("sandbox_enabled") is False
        if unconfined and self.seat.writes and self.seat.sandbox.confines:
            raise Fault(
                "agent_unavailable",
                f"{self.title}'s managed settings switch its sandbox off, or exclude commands "
                "from it. Use another worker, or ask your administrator.",
            )

    def _observe_block(self, block: Json, speaker: str) -> None:
        match block:
            case {"type": "text", "text": str(text)} if speaker == "assistant":
                self.activity.tell("said", text)
            case {"type": "tool_use", "name": "Bash", "input": {"command": str(command)}}:
                self.activity.command_started(block["id"], command)
            case {"type": "tool_use", "name": "Edit" | "Write", "input": {"file_path": str(path)}}:
                self.activity.used_tool("edit", path)
            case {"type": "tool_use", "name": "StructuredOutput"}:
                self.activity.progressed()
            case {"type": "tool_use", "name": name, "input": given}:
                self.activity.used_tool(
                    "read", given.get("file_path") or given.get("pattern") or name
                )
            case {"type": "tool_result", "tool_use_id": call_id}:
                self.activity.tool_ended(
                    call_id, str(block.get("content")), not block.get("is_error")
                )

    def _count(self, result: Json) -> None:
        usage, total = result["usage"], float(result["total_cost_usd"])
        billed = self.conversation.billed_usd
        self.conversation.billed_usd = total
        self.seat.save(self.conversation)
        self.seat.spend(
            Usage(
                input_tokens=usage["input_tokens"] + usage.get("cache_creation_input_tokens", 0),
                cached_tokens=usage.get("cache_read_input_tokens", 0),
                output_tokens=usage["output_tokens"],
                cost_usd=total - billed if total >= billed else total,
            )
        )

    def _failure(self, result: Json) -> Fault:
        cause = one_line(str(result.get("result") or result.get("errors") or result.get("subtype")))
        if self._error in _LOGIN_ERRORS or result.get("api_error_status") == 401:
            return self._auth_fault(cause)
        if self._error in ("rate_limit", "billing_error"):
            when = time.gmtime(self._resets_at)
            resets = time.strftime(" It resets at %Y-%m-%d %H:%M UTC.", when)
            return Fault(
                "quota",
                f"{self.title} is out of quota: {cause}.{resets if self._resets_at else ''}",
            )
        if self._error == "model_not_found":
            return Fault("agent_unavailable", f"{self.title} has no such model: {cause}")
        return Fault("agent_crashed", f"{self.title} failed: {cause}")
