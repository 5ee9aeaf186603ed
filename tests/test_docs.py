"""The manual keeps in step with the code, and its examples run."""

import re
import subprocess
import sys
from typing import get_args

import pytest
from typer.main import get_command

from conductor_mcp import Conductor, RunStatus, Settings, Verdict
from conductor_mcp.cli.app import app
from conductor_mcp.records.errors import ErrorCode, RefusalCode
from conductor_mcp.records.evidence import Check
from conductor_mcp.records.settings import WorkspaceSettings
from conductor_mcp.records.status import State
from conductor_mcp.records.views import Section
from conductor_mcp.server.app import Server
from conductor_mcp.store.runs import FILE_NAMES
from tests.world import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def absent(names, text):
    return [name for name in names if not re.search(rf"[`/]{re.escape(name)}`", text)]


async def test_every_tool_argument_and_field_is_documented():
    text = page("tools")
    for tool in await Server().list_tools():
        section = text.partition(f"### `{tool.name}`\n")[2].partition("\n#")[0]
        assert absent(tool.input_schema["properties"], section) == [], tool.name
    fields = {*RunStatus.model_fields, *Verdict.model_fields, *Check.model_fields} - {
        "schema_version"
    }
    assert absent([*fields, *get_args(State), *get_args(ErrorCode), *get_args(Section)], text) == []


def test_every_setting_is_documented_and_the_examples_load(world):
    text = page("settings")
    assert absent(Settings.names(), text) == []
    assert all(f"\n{name} = " in text for name in WorkspaceSettings.model_fields)
    for name, default in re.findall(r"^\| `(\w+)` \| (\d+) \|", text, re.MULTILINE):
        assert Settings.model_fields[name].default == int(default)
    for example in blocks(text, "toml"):
        world.configure(example)
        Settings.load(world.env)


def test_every_command_method_and_record_is_documented():
    methods = [name for name in vars(Conductor) if not name.startswith("_")]
    assert (
        absent(
            [*get_command(app).commands, *methods, *get_args(RefusalCode)], page("cli-and-python")
        )
        == []
    )
    assert absent(FILE_NAMES.values(), page("run-directory")) == []


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere_and_shown_options_exist(file):
    text = file.read_text()
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", text):
        assert (file.parent / target).exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", (file.parent / target).read_text(), re.MULTILINE)
            assert anchor in [title.lower().replace("`", "").replace(" ", "-") for title in titles]
    for name, rest in re.findall(r"(?:^|`)conductor-mcp ([a-z-]+)([^`#\n]*)", text, re.MULTILINE):
        known = {option for each in get_command(app).commands[name].params for option in each.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known


@pytest.mark.parametrize(
    "example", blocks(page("cli-and-python"), "python"), ids=["blocking", "async"]
)
def test_the_python_examples_run(world, example):
    output = subprocess.check_output(
        [sys.executable, "-c", example], env=world.env, cwd=world.workspace, text=True
    )
    assert "accepted ['hello.txt']" in output
    assert "worker command printf" in output
