"""DeepSeek Harness: the runtime that its SDK bundles, over the SDK's JSON-RPC protocol.

The SDK's own client blocks a thread for a turn, hands the runtime all of `os.environ` and cannot
start it inside our view of the workspace, so the runtime shares the other agents' channel.
"""

import json
import uuid
from collections.abc import Iterable
from pathlib import Path

import anyio

from conductor_mcp.agents.base import Agent
from conductor_mcp.agents.channel import Channel, RpcError
from conductor_mcp.agents.dsh import config
from conductor_mcp.agents.schema import Json, schema_of
from conductor_mcp.records.answers import Answer
from conductor_mcp.records.errors import Fault
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import Usage
from conductor_mcp.records.steps import Conversation
from conductor_mcp.store.layout import StateFolder, digest
from conductor_mcp.system.child import Launch
from conductor_mcp.system.files import write_atomically
from conductor_mcp.system.sandbox.running import run_in
from conductor_mcp.system.tasks import background
from conductor_mcp.system.text import one_line

_READING_TOOLS = {"read", "glob", "grep"}
_OUTPUT_CHARS = 30_000


class Dsh(Agent):
    name = "dsh"
    title = "DSH"
    install_hint = "Reinstall conductor-mcp, which brings it, or mend DSH_BIN."
    login_hint = "Set DEEPSEEK_API_KEY (or your dsh_provider's key), for example in config.toml."
    history_row = b'"agent/inbox/spliced"'  # Its queue is restored with the conversation.

    _session: str | None = None
    """The conversation that the running process has open."""
    _unheard: list[str] | None = None
    """Texts sent in this turn that have not entered the conversation yet."""
    _answer_tool = ""
    _handed_in: str | None = None
    _ending: Json | None = None

    @classmethod
    def locate(cls, settings: Settings) -> str | None:
        if cls.override(settings):
            return super().locate(settings)
        import deepseek_harness_runtime  # type: ignore[import-untyped]

        try:
            return str(deepseek_harness_runtime.bundled_runtime_path())
        except FileNotFoundError:
            return None

    @classmethod
    def override(cls, settings: Settings) -> str | None:
        return super().override(settings) or settings.env.get("DSH_BIN")

    @classmethod
    def usable(cls, settings: Settings) -> bool:
        return cls.has_login(settings) and super().usable(settings)

    @classmethod
    def key_names(cls, settings: Settings) -> list[str]:
        return [config.key_variable(settings)]

    @classmethod
    def login_files(cls, settings: Settings) -> list[Path]:
        return [config.credential_file(settings)]

    @classmethod
    def has_login(cls, settings: Settings) -> bool:
        file, variable = config.credential_file(settings), config.key_variable(settings)
        return (
            super().has_login(settings)
            or settings.dsh_provider == "openai-compatible"
            or (file.exists() and variable.encode() in file.read_bytes())
        )

    async def close(self) -> None:
        if self._channel and self.seat.writes:
            with anyio.move_on_after(0.1, shield=True):
                await self._channel.request("shutdown", {})  # It saves the conversation first.
        await super().close()

    async def forget(self) -> None:
        self.conversation = Conversation()  # One runtime serves any number of them.

    @property
    def _model(self) -> str:
        settings = self.seat.settings
        model = self.seat.model or settings.dsh_model or config.provider_of(settings).default_model
        if model is None:
            message = (
                f"DSH has no default model on {settings.dsh_provider}. Set CONDUCTOR_DSH_MODEL."
            )
            raise Fault("agent_unavailable", message)
        return model

    @property
    def _home(self) -> Path:
        return StateFolder(self.seat.settings.state_dir).dsh_home

    def launch(self, answer: type[Answer]) -> Launch:
        seat, sandbox, settings = self.seat, self.seat.sandbox, self.seat.settings
        self._session = self._unheard = None
        self._home.mkdir(exist_ok=True)
        options = {"answerFile": str(seat.private / "answer.json"), "shell": seat.writes}
        plugin = {"id": "conductor", "name": str(self._install_plugin()), "config": options}
        patch = seat.private / "patch.json"
        patch.write_text(json.dumps(config.patch(settings, self._model, seat.writes, plugin)))
        env = sandbox.agent_env | {"DSH_HOME": str(self._home), "DSH_TELEMETRY_DISABLED": "1"}
        env["PKG_NATIVE_CACHE_PATH"] = str(self._home / "native")
        env["NODE_COMPILE_CACHE"] = str(self._home / "compiled")
        if not seat.writes:  # More helper threads would only take the cores from the worker.
            env["NODE_OPTIONS"] = f"{env.get('NODE_OPTIONS', '')} --v8-pool-size=1"
        if settings.dsh_base_url:
            env["DEEPSEEK_BASE_URL"] = settings.dsh_base_url
        if settings.dsh_provider == "openai-compatible":  # A keyless server still needs one.
            env.setdefault(config.key_variable(settings), "none")
        argv = [self.executable, "--profile", "sdk-minimal", "--patch", str(patch)]
        # It loads a .env from the folder that it starts in, so that is one of ours.
        argv = sandbox.around_agent(argv, seat.private, [seat.private, self._home])
        return Launch(argv=argv, env=env, cwd=str(seat.private))

    def _install_plugin(self) -> Path:
        """At one path for all runs, since Node keeps a compiled copy for every path it has seen."""
        source = Path(__file__).with_name("plugin.mjs").read_text()
        path = self._home / f"plugin-{digest(source)}.mjs"
        if not path.exists():
            write_atomically(path, source.encode())
        return path

    async def _greet(self, channel: Channel) -> None:
        route = config.provider_of(self.seat.settings).route
        options = {"cwd": str(self.seat.sandbox.root), "provider": route, "model": self._model}
        try:
            await channel.call("initialize", options)
        except RpcError as error:
            raise Fault("agent_unavailable", str(error)) from None

    async def _open_session(self, channel: Channel, answer: type[Answer]) -> None:
        tool = {"name": answer.tool, "parameters": schema_of(answer)}
        (self.seat.private / "answer.json").write_text(json.dumps(tool))
        if self.conversation.id:
            await self._resume(channel, "session/resume", {"sessionId": self.conversation.id})
        else:
            self._joined(f"session-{uuid.uuid4().hex}")
        self._session = self.conversation.id

    async def _turn(self, channel: Channel, prompt: str, answer: type[Answer]) -> object:
        if self._session is None or self._session != self.conversation.id:
            await self._open_session(channel, answer)
        self._answer_tool, self._unheard = answer.tool, []
        self._handed_in = self._ending = None
        await self._steer(channel, prompt)
        async with background() as commands:
            while True:
                match message := await channel.receive():
                    case {"id": call, "method": "conductor/bash", "params": dict(asked)}:
                        commands.start_soon(self._serve, channel, call, asked)
                    case {"id": _, "error": _}:
                        channel.result_of(message)
                    case {"params": {"sessionId": self._session, "event": dict(event)}}:
                        self._dispatch(self._observe, event)
                    case {"params": {"sessionId": self._session, "status": "idle"}} if self._ending:
                        if self._ending.get("kind") == "error" or not self._unheard:
                            break
        self._unheard = None
        return self._outcome(self._ending)

    async def _steer(self, channel: Channel, text: str) -> bool:
        if self._unheard is None:
            return False
        self._unheard.append(text)
        content = [{"type": "text", "text": text}]
        await channel.request(
            "session/prompt", {"sessionId": self._session, "contentBlocks": content}
        )
        return True

    async def _serve(self, channel: Channel, call: object, asked: Json) -> None:
        result = await self._bash(asked["command"], asked["seconds"])
        await channel.send({"id": call, "result": result})

    async def _bash(self, command: str, seconds: float) -> Json:
        """DSH's own sandbox leaves the network and Unix sockets open, so commands run in ours."""
        try:
            exit_code, output = await run_in(self.seat.sandbox, command, seconds, _OUTPUT_CHARS)
        except (OSError, ValueError) as error:  # It is too long, or has a null character.
            return {"failure": f"The command cannot be started: {error}"}
        ending = f"Stopped after {seconds:g} s" if exit_code is None else f"Exit code {exit_code}"
        return {"output": output} if exit_code == 0 else {"failure": f"{output}\n{ending}"}

    def _transcripts(self) -> Iterable[Path]:
        return self._home.glob(f"sessions/*/{self.conversation.id}/*.jsonl")

    def _how_to_answer(self, answer: type[Answer]) -> str:
        return f"by calling {answer.tool}"

    def _observe(self, event: Json) -> None:
        data = event["data"]
        match event["type"]:
            case "user/message" if self._unheard and data["content"][0]["text"] in self._unheard:
                self._unheard.remove(data["content"][0]["text"])
                self._handed_in = None
            case "request/header":
                self._check_tools({tool["name"] for tool in data["header"]["tools"]})
            case "assistant/message":
                self._observe_message(data)
            case "tool/call":
                self._observe_call(data["callId"], data["name"], data["arguments"])
            case "tool/result":
                result = data["message"]
                output = "".join(block.get("text", "") for block in result["content"])
                self.activity.tool_ended(result["toolCallId"], output, not result["isError"])
            case "llm/retry":
                self._retrying(one_line(str(data["failure"].get("message"))), None)
            case "turn/end":
                self._ending = data["reason"]

    def _observe_message(self, data: Json) -> None:
        usage = data.get("usage") or {}
        self.seat.spend(
            Usage(
                input_tokens=usage.get("inputTokens", 0) + usage.get("cacheWriteTokens", 0),
                cached_tokens=usage.get("cacheReadTokens", 0),
                output_tokens=usage.get("outputTokens", 0),
            )
        )
        for block in data["message"]["content"]:
            if block["type"] == "text":
                self.activity.tell("said", block["text"])

    def _observe_call(self, call_id: str, tool: str, arguments: str) -> None:
        if tool == self._answer_tool:
            self._handed_in = arguments
            return
        given = json.loads(arguments)
        if tool == "bash" and self.seat.writes:
            self.activity.command_started(call_id, given["command"])
        else:
            edits = tool in ("write", "edit") and self.seat.writes
            target = given.get("file_path") or given.get("pattern") or tool
            self.activity.used_tool("edit" if edits else "read", str(target))

    def _check_tools(self, tools: set[str]) -> None:
        """A patch row that does not load is only a warning to DSH, which runs on without it."""
        writing = {"write", "edit", "bash"} if self.seat.writes else set()
        if tools != _READING_TOOLS | writing | {self._answer_tool}:
            found = ", ".join(sorted(tools))
            raise Fault("agent_unavailable", f"DSH has the wrong tools ({found}). Unset DSH_BIN.")

    def _outcome(self, ending: Json) -> str | None:
        if ending.get("kind") != "error":
            return self._handed_in if ending.get("kind") == "completed" else None
        error = ending.get("error") or {}
        cause = one_line(str(error.get("message")), 400)
        if error.get("code") in ("AUTH", "MISSING_CREDENTIAL"):
            raise self._auth_fault(cause)
        if error.get("code") in ("QUOTA", "RATE_LIMIT"):
            raise Fault("quota", f"DSH is out of quota: {cause}")
        raise Fault("agent_crashed", f"DSH failed ({error.get('code')}): {cause}")
