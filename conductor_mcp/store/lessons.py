"""Each workspace's lessons, and the count of fingerprints that leads to one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from conductor_mcp.records.history import Lesson, Lessons
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import Shelf
from conductor_mcp.system.files import lock

THRESHOLD = 3
MAX_LESSONS = 8
_REMEMBERED = 500


class LessonBook:
    def __init__(self, folder: Path) -> None:
        self._shelf = Shelf(folder)

    @classmethod
    def all(cls, state: StateFolder) -> list["LessonBook"]:
        return [cls(path.parent) for path in sorted(state.workspaces.glob("*/lessons.json"))]

    @property
    def lessons(self) -> list[Lesson]:
        return (self._shelf.get(Lessons) or Lessons()).lessons

    def count(self, run_id: str, fingerprints: Iterable[str]) -> dict[str, list[str]]:
        """Count a run once, and claim each fingerprint that it takes to the threshold."""
        claimed: dict[str, list[str]] = {}
        with self._editing() as book:
            if run_id in book.counted:
                return claimed
            book.counted = [*book.counted, run_id][-_REMEMBERED:]
            for fingerprint in fingerprints:
                runs = [*book.sightings.pop(fingerprint, []), run_id]
                (claimed if len(runs) >= THRESHOLD else book.sightings)[fingerprint] = runs
            book.sightings = dict(list(book.sightings.items())[-_REMEMBERED:])
        return claimed

    def add(self, lesson: Lesson) -> None:
        with self._editing() as book:
            others = [old for old in book.lessons if old.fingerprint != lesson.fingerprint]
            book.lessons = [*others, lesson][-MAX_LESSONS:]

    def dismiss(self, lesson_id: str) -> bool:
        with self._editing() as book:
            before = len(book.lessons)
            book.lessons = [lesson for lesson in book.lessons if lesson.id != lesson_id]
            return len(book.lessons) < before

    @contextmanager
    def _editing(self) -> Iterator[Lessons]:
        self._shelf.path.mkdir(parents=True, exist_ok=True)
        with lock(self._shelf.path / "lessons.lock"):
            book = self._shelf.get(Lessons) or Lessons()
            yield book
            self._shelf.put(book)
