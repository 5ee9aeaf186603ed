"""Events as a person reads them, in the pane and in worker-screen.log."""

from conductor_mcp.records.status import Event
from conductor_mcp.system.text import printable

_MARKS = {"command": "$ ", "edit": "edits ", "read": "reads ", "state": "== "}
_OUTPUT_LINES = 8
_DIM, _BOLD, _GREEN, _RED, _YELLOW = "2", "1", "32", "31", "33"


def render(event: Event) -> str:
    lines = printable(event.text).strip().splitlines()
    if event.kind == "output":
        cut = len(lines) - _OUTPUT_LINES
        lines = [f"({cut} earlier lines)", *lines[cut:]] if cut > 1 else lines
        lines += [] if event.ok else ["(failed)"]
        return "".join(f"{'':9}{event.agent or '':<10}| {line}\n" for line in lines)
    speaker = event.agent if event.source == "worker" else event.source
    # Later lines are indented, so that no text can pose as a line of ours.
    text = f"\n{'':19}".join(lines)
    return f"{event.time.astimezone():%H:%M:%S} {speaker:<9} {_MARKS.get(event.kind, '')}{text}\n"


def coloured(event: Event, text: str) -> str:
    styles = {"state": _BOLD, "output": _DIM, "read": _DIM, "retry": _YELLOW, "invalid": _YELLOW}
    styles["check"] = _GREEN if event.ok else _RED
    return f"\x1b[{styles[event.kind]}m{text}\x1b[0m" if event.kind in styles else text
