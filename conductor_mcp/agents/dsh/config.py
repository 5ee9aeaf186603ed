"""The patch that cuts DSH's minimal profile down to what a seat needs."""

from dataclasses import dataclass
from pathlib import Path

from conductor_mcp.agents.schema import Json
from conductor_mcp.records.settings import Settings

_OFF = (
    # These add the session's log to every request.
    *("session-log-deepseek", "plugin-package-inventory-deepseek", "deepseek-llm-api-extensions"),
    # Unconfined shells and files.
    *("persistent-bash", "persistent-pwsh", "terminal-bash", "terminal-pwsh", "pty", "jobs"),
    *("sandbox", "filesystem", "tool-working-directory", "mcp-resources"),
    *("attachment-local", "image-offload", "session-title"),
)
_RETRIED = ("EMPTY_RESPONSE", "RATE_LIMIT", "SERVER", "TIMEOUT", "TRANSPORT", "STREAM_CLOSED")


@dataclass(frozen=True)
class Provider:
    route: str
    key_variable: str
    default_model: str | None
    url_variable: str


_PROVIDERS = {
    "deepseek": Provider(
        "deepseek-official", "DEEPSEEK_API_KEY", "deepseek-flash", "DEEPSEEK_BASE_URL"
    ),
    "anthropic": Provider("anthropic", "ANTHROPIC_API_KEY", None, "ANTHROPIC_BASE_URL"),
    "openai": Provider("openai", "OPENAI_API_KEY", None, "OPENAI_BASE_URL"),
    "openai-compatible": Provider("compatible", "OPENAI_API_KEY", None, "OPENAI_BASE_URL"),
}


def provider_of(settings: Settings) -> Provider:
    return _PROVIDERS[settings.dsh_provider]


def key_variable(settings: Settings) -> str:
    return settings.dsh_key_variable or provider_of(settings).key_variable


def credential_file(settings: Settings) -> Path:
    home = settings.env.get("DSH_HOME") or settings.home / ".dsh"
    return Path(home).expanduser() / ".credentials.yaml"


def patch(settings: Settings, model: str, writes: bool, plugin: Json) -> list[Json]:
    off = [*_OFF, *([] if writes else ["sessions"])]
    if not writes and settings.dsh_provider == "deepseek":
        off += ["compaction-basic", "token-meter"]  # One question does not fill its context.
    inserts = [
        _row("fs-sandbox"),
        _row("tool-fs-search", {"sampleOverCapGlobResults": False}),
        plugin,
    ]
    if credential_file(settings).exists():
        inserts.append(
            _row("credentials-local", {"path": str(credential_file(settings)), "watch": False})
        )
    rows: list[Json] = [
        {"id": "sandbox-policy", "config": {"mode": "workspace-write" if writes else "read-only"}},
        {
            "id": "tool-fs",
            "config": {"read": True, "readImage": False, "write": writes, "edit": writes},
        },
    ]
    if settings.dsh_provider == "deepseek":
        retries = {"mode": "normal", "maxRetries": 3, "retryableCodes": _RETRIED}
        config = {"apiKeyEnv": key_variable(settings), "retryPolicy": retries}
        rows.append({"id": "llm-deepseek", "config": config | {"streamIdleTimeoutMs": 120_000}})
    else:
        off.append("llm-deepseek")
        # Its default headroom of 65,536 tokens would keep a small context from being compacted.
        headroom = {"headroomTokens": settings.dsh_context_tokens // 8}
        rows.append({"id": "compaction-basic", "config": headroom})
        route = {provider_of(settings).route: _route(settings, model)}
        inserts.append(_row("llm-pi-ai", {"providers": route}))
    return [*({"id": row, "disabled": True} for row in off), *rows, {"insert": inserts}]


def _row(package: str, config: Json | None = None) -> Json:
    row = {"id": f"conductor-{package}", "name": f"@deepseek-ai/dsh-{package}"}
    return row | ({"config": config} if config else {})


def _route(settings: Settings, model: str) -> Json:
    # Listing the model lets DSH start with one that is newer than its catalogue.
    window = settings.dsh_context_tokens
    limits = {"contextWindow": window, "maxTokens": min(16_384, window // 4)}
    route: Json = {"apiKeyEnv": key_variable(settings), "models": [{"id": model} | limits]}
    if url := settings.dsh_base_url or settings.env.get(provider_of(settings).url_variable):
        route["baseURL"] = url
    if settings.dsh_provider == "openai-compatible":
        plain = {"supportsDeveloperRole": False, "supportsStore": False}
        route |= {"api": "openai-completions", "compat": plain | {"maxTokensField": "max_tokens"}}
    return route
