"""The review page in a real browser, and its server."""

import json
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.client import HTTPConnection

import openpyxl
import pytest
from playwright.sync_api import expect

from mctg.core.local_server import listen
from mctg.filling.filled_file import Candidate
from mctg.filling.review.server import Server
from mctg.filling.review.session import ReviewSession
from tests.filling.review.helpers import (
    FORMULA,
    MARKUP,
    REAL,
    SPARE,
    WRITTEN,
    decide,
    states,
    statuses,
)
from tests.helpers import read_lines, write_lines

CURRENT = '#rows [aria-current="true"]'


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


@pytest.fixture
def visit(page):
    """Serves a file, and opens its page. No script may fail, or ask another host."""
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    with ExitStack() as stack:

        def run(file, width=1280, cell=None):
            listener = stack.enter_context(listen("127.0.0.1", 0))
            server = stack.enter_context(Server(ReviewSession.open(file), listener))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            page.set_viewport_size({"width": width, "height": 700})
            page.goto(listener.address)
            if cell:
                page.locator("#cells a", has_text=cell).click()
                expect(page.locator(CURRENT)).to_be_focused()

        yield run
    assert (errors, page.outside) == ([], [])


def press(page, key, message):
    page.keyboard.press(key)
    expect(page.locator("#message")).to_contain_text(message)
    expect(page.locator("#message")).to_be_in_viewport()


def click(page, name, message):
    page.get_by_role("button", name=name).click()
    expect(page.locator("#message")).to_contain_text(message)


def test_a_review_by_keyboard_at_phone_width_survives_a_kill(filled, start, page, tmp_path):
    page.set_viewport_size({"width": 320, "height": 700})
    file = filled()
    server = start(file)
    page.goto(server.url)
    expect(page.get_by_role("link", name="Start reviewing")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(f"{CURRENT} .text")).to_have_text(FORMULA)
    expect(page.locator("#nearby")).to_contain_text(MARKUP)
    for key, number in [("s", 2), ("ArrowLeft", 1)]:
        page.keyboard.press(key)
        expect(page.locator(CURRENT)).to_contain_text(f"Row {number}")
    press(page, "k", "Row 1 was kept.")
    expect(page.locator(f"{CURRENT} .text")).to_have_text(WRITTEN[1]["body"])
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    press(page, "r", "Row 2 was replaced.")
    press(page, "r", "No spare text is left for this cell.")
    press(page, "k", "Row 2 was kept.")
    press(page, "x", "Row 3 was rejected.")
    press(page, "u", "undone")
    for key in ("e", "Control+a", "Delete"):
        page.keyboard.press(key)
    press(page, "Control+Enter", "The text is empty.")
    page.keyboard.press("Escape")
    expect(page.locator("#message")).to_be_empty()
    page.keyboard.press("e")
    page.keyboard.press("Control+a")
    page.keyboard.type("rex kun")  # Each letter is also a shortcut.
    press(page, "Control+Enter", "Row 3 was saved and kept. Go on with the next cell.")
    expect(page.locator("#rows .mark")).to_have_text(["replaced", "edited"])
    page.keyboard.press("n")
    expect(page.locator(CURRENT)).to_contain_text("Row 4")

    server.kill()
    server.wait()
    press(page, "k", "The server does not answer")
    page.goto(start(file).url)
    page.get_by_role("link", name="Start reviewing").click()
    expect(page.locator(CURRENT)).to_contain_text("Row 4")
    press(page, "x", "Every row is decided.")
    page.keyboard.press("g")
    page.get_by_label("Format").select_option(".jsonl")
    for name, button in (
        ("new-kept.jsonl", "Download kept"),
        ("new-merged.jsonl", "Download merged"),
    ):
        with page.expect_download() as download:
            click(page, button, f"{name} has 3 kept row(s)")
        assert download.value.suggested_filename == name
        download.value.save_as(tmp_path / name)
    texts = [FORMULA, SPARE, "rex kun"]
    assert [row["body"] for row in read_lines(tmp_path / "new-kept.jsonl")] == texts
    assert read_lines(tmp_path / "new-merged.jsonl") == [
        *(row | {"generated": False} for row in REAL),
        *(row | {"body": text} for row, text in zip(WRITTEN, texts)),
    ]


def test_a_cell_is_searched_decided_at_once_and_given_its_command(filled, visit, page):
    hotels = {"stars": "1", "topic": "hotels"}
    file = filled(
        doubtful=[
            Candidate(text=WRITTEN[2]["body"], attributes=hotels, reason="Unsure.", doubt=0.2)
        ],
        dropped=[
            Candidate(text="Damp walls.", attributes=hotels, reason="It repeats another row.")
        ],
    )
    visit(file, cell="hotels")
    rows = page.locator("#rows li")
    expect(rows.first).to_contain_text("Unsure.The bed was")
    page.get_by_label("Search").fill("STONE")
    expect(rows).to_have_count(1)
    page.get_by_label("Search").fill("")
    rows.nth(0).get_by_role("checkbox").click()
    rows.nth(1).get_by_role("checkbox").click(modifiers=["Shift"])
    click(page, "Keep 2", "2 rows were kept.")
    click(page, "Undo", "about 2 row(s)")
    click(page, "Reject the rest (3)", "3 rows were rejected.")
    expect(page.locator("#summary")).to_contain_text("0 of 3, 3 short")
    command = r"mctg fill \S+real.jsonl --per-cell 3 --only stars=1,topic=hotels --out \S+new.csv "
    expect(page.locator("#summary code")).to_have_text(re.compile(command))
    page.get_by_label("Show").select_option("Dropped by the checks")
    expect(rows).to_contain_text(["It repeats another row.Damp walls."])
    click(page, "Rescue", "The candidate was kept.")
    page.get_by_label("Show").select_option("Kept")
    page.get_by_role("button", name="Edit, move").click()
    page.get_by_label("topic").select_option("films")
    click(page, "Save and keep", "in its new cell")
    page.get_by_role("link", name="All cells").click()
    expect(page.locator("#cells li", has_text="topic: films")).to_contain_text("1 real, 1 kept")
    page.keyboard.press("n")
    expect(page.locator(CURRENT)).to_be_focused()


@pytest.mark.parametrize("width", [1280, 360])
def test_a_long_row_opens_at_its_top_and_one_click_is_one_decision(width, filled, visit, page):
    rows = [WRITTEN[2] | {"body": f"{n}. " + "A long and winding text. " * 130} for n in range(5)]
    visit(file := filled(rows=rows), width, "hotels")
    keep, place = page.locator("#keep"), page.locator("#keep").bounding_box()
    page.mouse.wheel(0, 400)
    keep.dblclick(delay=150)
    expect(page.locator(CURRENT)).to_contain_text("Row 2")
    assert 0 <= page.locator(f"{CURRENT} .labels").bounding_box()["y"] < 250
    keep.click()
    expect(page.locator(CURRENT)).to_contain_text("Row 3")
    for key in ("Space", "Enter", "Space", "e"):
        page.keyboard.press(key)
    editor = page.get_by_label("Text")
    assert editor.evaluate("field => field.scrollHeight <= field.offsetHeight")
    page.keyboard.press("Escape")
    assert statuses(ReviewSession.open(file)).count("kept") == 2 and keep.bounding_box() == place


def test_a_draft_outlives_a_reload_and_never_overwrites_a_newer_text(filled, visit, page):
    hebrew = "המלון של Hilton היה גרוע!"
    visit(file := filled(rows=[WRITTEN[2] | {"body": hebrew}]), cell="hotels")
    page.keyboard.press("e")
    page.get_by_label("Text").fill("My draft.")
    page.reload()
    expect(page.get_by_label("Text")).to_have_value("My draft.")
    decide(other := ReviewSession.open(file), 0, "edit", "The other tab's.")
    press(page, "Control+Enter", "The other tab's.")
    assert states(other)[0].text == "The other tab's."
    expect(page.get_by_label("Text")).to_have_value("My draft.")
    press(page, "Control+Enter", "saved and kept")
    directions = "texts => texts.map(text => getComputedStyle(text).direction)"
    assert page.locator("#rows .text").evaluate_all(directions) == ["ltr", "rtl"]


def test_a_changed_table_is_exported_as_it_now_is_and_a_workbook_comes_back(
    filled, real, visit, page, tmp_path
):
    visit(file := filled("new.jsonl"))
    with page.expect_download() as download:
        click(page, "Download the workbook", "for a reviewer")
    download.value.save_as(sheet := tmp_path / "sheet.xlsx")
    book = openpyxl.load_workbook(sheet)
    book.active["A2"] = "keep"
    book.save(sheet)
    page.locator("#returned").set_input_files(sheet)
    expect(page.locator("#message")).to_have_text("sheet.xlsx changed 1 row(s).")
    decide(ReviewSession.open(file), 0, "keep")
    write_lines(real, REAL[:4])
    with page.expect_download() as download:
        click(page, "Download merged", "has 2 kept row(s)")
    assert len(read_lines(download.value.path())) == 4 + 2


def test_a_file_with_no_table_is_reviewed_by_mouse(filled, visit, page):
    visit(filled(note=False))
    expect(page.locator("#notices")).to_contain_text("no real rows to show and no merged export")
    expect(page.get_by_role("button", name="Download merged")).to_be_disabled()
    click(page, "Download kept", "nothing to export")
    page.get_by_role("link", name="Search all rows").click()
    page.get_by_text("I fell asleep").click()
    page.locator("#edit").click()
    page.get_by_label("Text").fill("Not saved.")
    page.get_by_text("The bed was").click()
    expect(page.locator("#message")).to_contain_text("Save or cancel the edit first.")
    page.get_by_role("button", name="Cancel").click()
    page.locator("#keep").click()
    expect(page.locator("#rows li").last).to_have_text(
        "Row 4keptstars: 1topic: filmsI fell asleep in the first act."
    )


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
    first = states(ReviewSession.open(file))[0]
    change = {"row": first.row.key, "version": first.version, "action": "keep"}
    step = {"changes": [change]}
    assert ask("GET", "/", headers={"Host": f"other.test:{port}"}) == 403
    for headers in [
        {"Host": f"other.test:{port}", "Origin": f"http://other.test:{port}"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Content-Type": "text/plain"},
    ]:
        assert ask("POST", "/decide", step, headers) == 403
    assert ask("POST", "/decide", {"changes": [change | {"action": "burn"}]}) == 400
    assert ask("GET", "/new.csv") == 404
    assert set(statuses(ReviewSession.open(file))) == {"undecided"}
    local = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert ask("POST", "/decide", step, local) == 200
    assert ask("POST", "/export", {"ending": ".pdf", "merged": False}) == 400
    server.send_signal(signal.SIGINT)
    assert "1 kept, 0 rejected, 3 undecided." in server.communicate(timeout=30)[0]
    assert server.returncode == 0
