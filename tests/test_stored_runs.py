"""Run directories of every released format open whole. Add to tests/stored; never edit it."""

import json
import shutil

import pytest

from conductor_mcp.store.runs import FILE_NAMES, Shelf
from tests.world import ROOT

KINDS = {name: kind for kind, name in FILE_NAMES.items()}


@pytest.mark.parametrize(
    "stored", sorted(ROOT.glob("tests/stored/*/*")), ids=lambda run: run.parent.name
)
def test_a_stored_run_opens_whole(world, stored):
    folder = shutil.copytree(stored, world.folder(stored.name))
    view = world.conductor.show(stored.name)
    assert (view.status.state, len(view.attempts), "+hello" in view.diff) == ("accepted", 2, True)
    assert world.conductor.stats().total.accepted == 1
    events = []
    world.conductor.follow(stored.name, events.append)
    assert len(events) == len((folder / "events.jsonl").read_text().splitlines())
    for file in (file for file in folder.rglob("*.json") if file.parent.name != "messages"):
        record = Shelf(file.parent).read(KINDS[file.name]).model_dump(mode="json")
        assert record.items() >= json.loads(file.read_text()).items()
