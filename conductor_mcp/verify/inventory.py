"""Which tests a command ran, and what became of those that ran on the base."""

import re
from collections import Counter
from dataclasses import dataclass, field

from conductor_mcp.system.text import listing

_OUTCOMES = ("passed", "failed", "skipped", "silenced", "broken")
_EXPECTS_FAILURE = re.compile(r"(^|[\s;&|(])!\s|\$\?|grep[^|;&]*(fail|error)", re.IGNORECASE)

Entry = tuple[str, str]
"""A name, and: passed, failed, skipped or silenced for a test; broken for a file of tests that
would not load; started or ended for a whole run."""


@dataclass(frozen=True)
class Inventory:
    entries: Counter[Entry] = field(default_factory=Counter)

    def __bool__(self) -> bool:
        return bool(self.entries)

    def named(self, *outcomes: str) -> Counter[str]:
        names: Counter[str] = Counter()
        for (name, outcome), count in self.entries.items():
            if outcome in outcomes:
                # Parameters may come from the code or the clock, so such cases are only counted.
                names[name.partition("[")[0] if name.endswith("]") else name] += count
        return names

    @property
    def has_tests(self) -> bool:
        return bool(self.named("passed", "failed", "broken"))

    @property
    def cut_short(self) -> bool:
        return bool(self.named("started") - self.named("ended"))

    @property
    def may_have_tests(self) -> bool:
        """A run that hung or crashed does not show which it had."""
        return self.has_tests or self.cut_short

    def summary(self) -> str | None:
        counts = ((self.named(outcome).total(), outcome) for outcome in _OUTCOMES)
        text = ", ".join(f"{count} {outcome}" for count, outcome in counts if count)
        return (text or ("cut short" if self.cut_short else "no tests")) if self else None

    def lost_since(self, base: "Inventory") -> list[str]:
        """Tests that ran on the base, or were kept from it by an error, and do not run now."""
        ran, ran_before = self.named("passed", "failed"), base.named("passed", "failed")
        new = ran - ran_before
        # Node names a file only when it fails to load, so there any new test has to do.
        anywhere = bool(new) and ("node", "ended") in self.entries
        unloaded = (
            module
            for module in base.named("broken")
            if not (anywhere or any(module in name for name in new))
        )
        return sorted({*(ran_before - ran), *unloaded})

    def doubts(self, base: "Inventory", command: str) -> list[str]:
        """Why an exit code of 0 cannot be believed."""
        if self.cut_short or (base.may_have_tests and not self):
            return ["the test run stopped reporting before its end"]
        found = []
        if silenced := sorted(self.named("silenced") - base.named("silenced")):
            found.append(f"the code under test skips its own tests: {listing(silenced)}")
        failing = sorted(self.named("failed", "broken"))
        if failing and not _EXPECTS_FAILURE.search(command):
            found.append(f"tests failed, though the exit code hides it: {listing(failing)}")
        return found
