"""The review page in a real browser, and its server."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect

from mctg.filling.review.session import ReviewSession
from tests.filling.review.helpers import FORMULA, MARKUP, REAL, SPARE, WRITTEN, statuses
from tests.helpers import read_lines


@pytest.fixture
def start():
    with ExitStack() as stack:

        def run(file):
            command = [sys.executable, "-m", "mctg", "review", file, "--port", "0"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            server = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(server.kill)
            found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stderr)
            server.url = next(filter(None, found))[0]
            return server

        yield run


def test_a_review_by_keyboard_at_phone_width_survives_a_kill(filled, start, page, tmp_path):
    def press(key, message):
        page.keyboard.press(key)
        expect(page.locator("#message")).to_contain_text(message)

    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_viewport_size({"width": 320, "height": 700})
    file = filled()
    server = start(file)
    page.goto(server.url)
    expect(page.locator("#text")).to_have_text(FORMULA)
    expect(page.locator("#nearby")).to_contain_text(MARKUP)
    for key, number in [("s", 2), ("ArrowLeft", 1)]:
        page.keyboard.press(key)
        expect(page.locator("#place")).to_contain_text(f"row {number} of 4")
    press("k", "Row 1 was kept.")
    expect(page.locator("#text")).to_have_text(WRITTEN[1]["body"])
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    press("r", "Row 2 was replaced.")
    press("r", "No spare text is left for this cell.")
    press("k", "Row 2 was kept.")
    press("x", "Row 3 was rejected.")
    press("u", "undone")
    page.keyboard.press("e")
    page.keyboard.press("Control+a")
    page.keyboard.press("Delete")
    press("Control+Enter", "The text is empty.")
    page.keyboard.press("Escape")
    expect(page.locator("#message")).to_be_empty()
    page.keyboard.press("e")
    page.keyboard.press("Control+a")
    page.keyboard.type("rex kun")  # Each letter is also a shortcut.
    press("Control+Enter", "Row 3 was edited and kept.")

    server.kill()
    server.wait()
    press("k", "The server does not answer")
    page.goto(start(file).url)
    expect(page.locator("#place")).to_contain_text("row 4 of 4")
    press("x", "Every row is decided.")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#text")).to_have_text("rex kun")

    for _ in range(9):
        page.keyboard.press("Tab")
    expect(page.get_by_label("Format")).to_be_focused()
    page.keyboard.press("Home")
    for name in ("new-kept.jsonl", "new-merged.jsonl"):
        page.keyboard.press("Tab")
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        assert download.value.suggested_filename == name
        download.value.save_as(tmp_path / name)
    texts = [FORMULA, SPARE, "rex kun"]
    assert [row["body"] for row in read_lines(tmp_path / "new-kept.jsonl")] == texts
    assert read_lines(tmp_path / "new-merged.jsonl") == [
        *(row | {"generated": False} for row in REAL),
        *(row | {"body": text} for row, text in zip(WRITTEN, texts)),
    ]
    assert (errors, page.outside) == ([], [])


def test_a_file_with_no_table_is_reviewed_by_mouse(filled, start, page):
    page.goto(start(filled(note=False)).url)
    expect(page.locator("#notices")).to_contain_text("no real rows to show and no merged export")
    expect(page.get_by_role("button", name="Download merged")).to_be_disabled()
    page.get_by_role("button", name="Download kept").click()
    expect(page.locator("#exported")).to_contain_text("nothing to export")
    page.get_by_role("button", name="I fell asleep").click()
    expect(page.locator("#place")).to_contain_text("row 4 of 4")
    page.locator("#edit").click()
    page.get_by_label("Text").fill("Not saved.")
    page.get_by_role("button", name="The bed was").click()
    expect(page.locator("#message")).to_contain_text("Save or cancel the edit first.")
    page.get_by_role("button", name="Cancel").click()
    page.locator("#keep").click()
    expect(page.locator("#listed li").last).to_have_text("4keptI fell asleep in the first act.")


def test_only_the_page_itself_is_answered(filled, start):
    def ask(method, route, body=None, headers=None):
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request(method, route, body and json.dumps(body), headers)
        with connection.getresponse() as reply:
            return reply.status

    file = filled()
    server = start(file)
    port = int(server.url.rpartition(":")[2])
    step = {"row": ReviewSession.open(file).view()["key"], "action": "keep", "text": FORMULA}
    assert ask("GET", "/", headers={"Host": f"other.test:{port}"}) == 403
    for headers in [
        {"Host": f"other.test:{port}", "Origin": f"http://other.test:{port}"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Content-Type": "text/plain"},
    ]:
        assert ask("POST", "/decide", step, headers) == 403
    assert ask("POST", "/decide", step | {"action": "burn"}) == 400
    assert ask("GET", "/new.csv") == 404
    assert set(statuses(ReviewSession.open(file))) == {"undecided"}
    local = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert ask("POST", "/decide", step, local) == 200
    assert ask("POST", "/export", {"ending": ".pdf", "merged": False}) == 400
    server.send_signal(signal.SIGINT)
    assert "1 kept, 0 rejected, 3 undecided." in server.communicate(timeout=30)[0]
    assert server.returncode == 0
