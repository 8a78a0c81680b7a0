"""The page at /, in a real Chromium."""

import re
import shutil
import sys

import pytest

from conftest import ROOT
from pictures import encoded, picture
from server import serve
from stub import scripted, serve_stub
from vision_models import serve_tiny

sys.path.append(str(ROOT / "build/deps/browser"))
playwright = pytest.importorskip("playwright.sync_api", reason="`make test` installs Playwright on x86-64")
expect = playwright.expect
expect.set_options(timeout=60_000)

MARKUP = '<img src="x" onerror="document.title = 1"><b>é\U0001f98a</b>'


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """It must meet no error of its own, and ask nobody but its server."""
    page, faults, origins = browser.new_page(), [], set()
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: origins.update(re.findall(r"^https?://[^/]*", request.url)))
    yield page
    page.close()
    assert not faults and len(origins) == 1


def open_page(page, url):
    page.goto(url)
    expect(page.get_by_role("status")).to_have_text("Connected")


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


@pytest.mark.download
def test_a_chat_behind_a_key_and_a_prefix(page, chat_model):
    flags = ["--device", "cpu", "--api-key", "secret", "--root-path", "/llm", "--kv-cache-memory-bytes", "256M"]
    with serve(chat_model, *flags) as server:
        page.goto(f"{server.url}/llm")
        for key, status in [("", "Enter the API key"), ("wrong", "The API key is wrong"), ("secret", "Connected")]:
            page.get_by_label("API key").fill(key)
            expect(page.get_by_role("status")).to_have_text(status)
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Most tokens").fill("20")
        say(page, "What is the capital of France?")
        expect(page.locator(".summary")).to_contain_text("(0 cached)")
        expect(page.locator(".tokens")).to_contain_text("Paris")
        assert re.match(r'\d+\.\d%  " Paris"\n\n', page.get_by_text("Paris", exact=True).get_attribute("title"))
        assert len(set(page.locator(".tokens span").evaluate_all("all => all.map(one => one.style.background)"))) > 3

        say(page, "And of Italy?")
        expect(page.locator(".summary").nth(1)).to_contain_text(re.compile(r"\([1-9]\d cached\)"))
        page.get_by_label("Colour tokens").uncheck()
        expect(page.locator(".text").nth(1)).to_be_visible()
        expect(page.locator(".text").nth(1)).to_contain_text("Rome")
        for title in ("Throughput", "Latency", "Queue", "Cache use", "Hit rate"):
            expect(page.locator("figure", has_text=title).locator("path").first).to_have_attribute(
                "d", re.compile("^M")
            )


def test_markup_stays_text_and_a_reply_can_be_stopped(page, chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, "--served-model-name", MARKUP) as server:
        open_page(page, server.url)
        page.get_by_label("Repetition penalty").fill("1.1")
        say(page, scripted(MARKUP)["messages"][0]["content"])
        expect(page.locator(".summary")).to_contain_text(" out")
        assert page.locator(".text").text_content() == page.get_by_label("Model").input_value() == MARKUP
        expect(page.locator(".tokens")).to_contain_text(MARKUP)
        assert page.locator("img, #messages b").count() == 0 and page.title() == "Octavo"

        page.get_by_role("button", name="New chat").click()
        page.get_by_label("Top p").fill("0")
        say(page, "Go on")
        expect(page.get_by_role("alert")).to_contain_text("top_p must be above 0")
        expect(page.get_by_label("Message")).to_have_value("Go on")
        page.get_by_label("Top p").fill("")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("figure", has_text="Queue")).to_contain_text("1 running")
        page.get_by_role("button", name="Stop").click()
        server.wait_until_idle()
    expect(page.get_by_role("status")).to_have_text("The server is away")


def test_an_image(page, vision_model):
    with serve_tiny(vision_model("llava")) as server:
        open_page(page, server.url)
        page.get_by_label("Most tokens").fill("3")
        page.locator("#images").set_input_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": encoded(picture(40, 30))}
        )
        expect(page.locator("#attachments img")).to_be_visible()
        say(page, "What is it?")
        expect(page.locator(".summary")).to_contain_text(" out")
        expect(page.locator(".user img")).to_be_visible()
        assert server.metrics()["vllm:mm_cache_queries_total"] == 1
