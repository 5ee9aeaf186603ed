"""Making other people's text safe to store and to show."""

import re
from collections.abc import Iterable

_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|\x1b[\]P_^X][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and the clipboard
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def encodable(text: str) -> str:
    """Spell out lone surrogates, which no JSON writer accepts."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Drop whatever a terminal would act on."""
    return _ESCAPES.sub("", encodable(text))


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail, and say how much lay between."""
    if len(text) <= limit + 30:
        return text
    head = limit // 3
    return f"{text[:head]} [{len(text) - limit} characters cut] {text[head - limit :]}"


def one_line(text: str, limit: int = 160) -> str:
    line = " ".join(printable(text[: limit * 10]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def listing(names: list[str], limit: int = 10) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def fenced(text: str) -> str:
    """Quote text in a Markdown fence that it cannot close."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def section(title: str, body: str | Iterable[str]) -> str:
    text = body if isinstance(body, str) else "\n".join(body)
    return f"## {title}\n{text}" if text else ""


def joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
