"""The run view, in real Chromium, behind the makers' host bridge, on real runs."""

import shutil
import subprocess
from contextlib import asynccontextmanager

from anyio import to_thread
from playwright.async_api import async_playwright, expect

from conductor_mcp.demo.script import Shell, approve, receipt
from tests.test_teamwork import once_told
from tests.world import HELLO, NODE_MODULES, PATIENCE, Gate

MARKUP = "</script><img src=x onerror=\"document.title='hacked'\"><b>bold</b>"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
expect.set_options(timeout=PATIENCE * 1000)


@asynccontextmanager
async def browser_page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET
        )
        page, trouble = await browser.new_page(viewport={"width": 820, "height": 1000}), []
        page.on("pageerror", trouble.append)
        page.on(
            "request", lambda request: request.url.startswith("file:") or trouble.append(request)
        )
        yield page
        assert trouble == []
        await browser.close()


async def mount(page, client, theme, **task):
    def wire(result):
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def call_tool(params):
        return wire(await client.call_tool(params["name"], params["arguments"]))

    [tool] = [tool for tool in (await client.list_tools()).tools if tool.name == "delegate"]
    [view] = (await client.read_resource(tool.meta["ui"]["resourceUri"])).contents
    assert view.mime_type == "text/html;profile=mcp-app"
    bundler = [NODE_MODULES / ".bin/esbuild", NODE_MODULES.with_name("host.mjs"), "--bundle"]
    await page.add_script_tag(content=subprocess.check_output(bundler, text=True))
    await page.expose_function("callTool", call_tool)
    result = wire(await client.call_tool("delegate", task))
    del result["structuredContent"]  # As Claude Desktop does.
    await page.evaluate("args => mount(...args)", [view.text, result, theme])
    return page.frame_locator("iframe")


async def test_a_run_is_answered_and_applied_by_keyboard(world):
    world.script(
        [once_told("Say hello", HELLO, receipt("needs_input", question=MARKUP))],
        review=lambda question: approve(question, summary=MARKUP),
    )
    async with world.client() as client, browser_page() as page:
        task = {
            "prompt": MARKUP,
            "workspace": str(world.workspace),
            "agent": "claude",
            "apply": False,
        }
        card = await mount(page, client, "dark", **task)
        await expect(card.locator("#headline")).to_have_text(MARKUP)
        await expect(card.locator("body")).to_have_css("background-color", "rgb(27, 28, 31)")
        await page.keyboard.press("Tab")
        await expect(card.locator("#message")).to_be_focused()  # It crosses into another process.
        for key in (*"Say hello", "Tab", "Enter"):
            await page.keyboard.press(key)

        await expect(card.locator("#state")).to_have_text("accepted")
        await expect(card.locator("#checks summary")).to_contain_text("✗ fails✓ passesthe change")
        await expect(card.locator("#diff")).to_contain_text("+hello")
        await expect(card.locator("#facts")).to_contain_text("$0.")
        await expect(card.locator("img, b")).to_have_count(0)
        await card.get_by_role("button", name="Apply").press("Enter")
        await expect(card.locator("#headline")).to_contain_text("Applied to your folder")
        await page.evaluate("bridge.setHostContext({theme: 'light'})")
        await expect(card.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    assert (world.workspace / "hello.txt").exists()


async def test_a_working_run_shows_its_screen_and_can_be_cancelled(world):
    world.script([Shell("echo making progress"), Gate(receipt())])
    async with world.client() as client, browser_page() as page:
        card = await mount(page, client, "light", prompt="Work.", workspace=str(world.workspace))
        await expect(card.locator("#screen")).to_contain_text("| making progress")
        await card.get_by_role("button", name="Cancel").click()
        await expect(card.locator("#state")).to_have_text("cancelled")


async def test_a_cancelled_call_is_told_from_a_cancelled_run(world):
    world.script([Gate(receipt())])
    async with world.client() as client, browser_page() as page:
        card = await mount(page, client, "light", prompt="Work.", workspace=str(world.workspace))
        await expect(card.locator("#state")).to_have_text("working")
        await page.evaluate("bridge.sendToolCancelled({})")
        await expect(card.get_by_text("A run that it started goes on")).to_be_visible()


async def test_a_saved_page_stands_alone(world):
    await to_thread.run_sync(world.run, MARKUP)
    saved = world.cli("show", "--html").stdout.strip()
    async with browser_page() as page:
        await page.goto(f"file://{saved}")
        await expect(page.locator("h1")).to_have_text(MARKUP)
        await expect(page.locator("#diff")).to_contain_text("+hello")
        await expect(page.get_by_role("button")).to_have_count(0)
