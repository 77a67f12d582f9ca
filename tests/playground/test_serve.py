import csv
import json
import re
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import mctg
from tests.helpers import read_lines, write_lines
from tests.processes import Command

ASKED = {"sentiment": "negative", "topic": "hotels", "tense": "past"}


@pytest.fixture(scope="module")
def generator(table, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    mctg.judge(table, folder / "judge", options={k: v for k, v in tiny.items() if "judge" in k})
    return mctg.train(
        table, split="hold-out:0", options=tiny | {"generation.max_tokens": 24}, out=folder / "g"
    ), folder


@pytest.fixture(scope="module")
def url(generator):
    with Command("serve", "g", "--judge", "judge", "--port", "0", cwd=generator[1]) as server:
        yield server.printed(r"(http://127\.0\.0\.1:\d+)\D")[1]


def post(url, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(f"{url}/api/generate", data, timeout=60) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_twenty_concurrent_requests_each_get_their_own_texts(url, generator):
    cells = generator[0].grid.combinations()
    orders = [
        {"attributes": generator[0].grid.named(cells[i % 12]), "n": 2, "seed": i, "strength": i % 3}
        for i in range(20)
    ]
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda order: post(url, order), orders))
    for order, (status, reply) in zip(orders, replies):
        alone = generator[0].generate(
            order["attributes"], 2, seed=order["seed"], options={"strength": order["strength"]}
        )
        assert (status, reply["seen"]) == (200, order["attributes"] != ASKED)
        assert [text["text"] for text in reply["texts"]] == [record["text"] for record in alone]
        assert reply["texts"][0]["verdict"].keys() == ASKED.keys()


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 400, "not JSON"),
        ([], 400, "dictionary"),
        ({"attributes": ASKED, "n": 17}, 400, "16"),
        ({"attributes": {"topic": "cars"}}, 400, "Choose from"),
        ({"attributes": ASKED, "opening": "word " * 90}, 400, "leaves no room"),
        ({"attributes": ASKED, "opening": "x" * 20_000}, 413, "limit"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_refused_with_its_cause(url, body, status, message):
    found, reply = post(url, body)
    assert found == status and message in reply["error"]


def test_a_port_in_use_is_refused(url, generator):
    with pytest.raises(mctg.MctgError, match="Cannot listen"):
        mctg.serve(generator[0], port=int(url.rpartition(":")[2]))


def test_the_page_marks_unseen_combinations_and_shows_texts_as_text(url, page):
    page.goto(url)
    expect(page.get_by_text("Unseen:")).to_be_visible(timeout=60_000)
    page.get_by_label("Opening").fill("<b>Hi")
    page.get_by_role("button", name="Write").click()
    expect(page.locator("#texts .sample")).to_have_count(4, timeout=30_000)
    expect(page.locator("#texts .sample").first).to_contain_text(
        re.compile("^<b>Hi.*Judge:", re.DOTALL)
    )
    page.get_by_label("tense").click()
    page.get_by_role("option", name="present").click()
    expect(page.get_by_text("the generator trained on such texts")).to_be_visible()


def test_texts_are_copied_and_downloaded_and_a_bad_entry_is_explained(url, page, tmp_path):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(url)
    write, opening = page.get_by_role("button", name="Write"), '=1+"é"<i>{{a}}'
    for name, bad, good, message in [
        ("Texts", "99", "2", "Texts must be a whole number from 1 to 16."),
        ("Seed", "1.5", "1", "Seed must be a whole number"),
        ("Seed", "", "1", "Seed must be a whole number"),
        ("Texts", "", "2", "Texts must be a whole number from 1 to 16."),
        ("Opening", "word " * 90, opening, "leaves no room"),
    ]:
        page.get_by_label(name, exact=name != "Opening").fill(bad, timeout=60_000)
        write.click()
        expect(page.locator("#texts [role=alert]")).to_contain_text(message)
        page.get_by_label(name, exact=name != "Opening").fill(good)
    write.click()
    expect(page.locator("#texts .sample")).to_have_count(2, timeout=30_000)
    _, reply = post(url, {"attributes": ASKED, "n": 2, "seed": 1, "opening": opening})
    texts = [text["text"] for text in reply["texts"]]

    for name, copied in [("Copy", texts[1]), ("Copy all", "\n".join(texts))]:
        page.get_by_role("button", name=name, exact=True).last.press("Enter")
        expect(page.get_by_text("Copied.")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == copied
    for name in ("CSV", "JSON lines"):
        with page.expect_download() as download:
            page.get_by_role("link", name=f"Download {name}").click()
        download.value.save_as(tmp_path / download.value.suggested_filename)
    assert read_lines(tmp_path / "texts.jsonl") == [{"text": text, **ASKED} for text in texts]
    with (tmp_path / "texts.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["text"] for row in csv.DictReader(file)] == [f"\t{text}" for text in texts]


def test_no_entry_changes_in_silence_and_texts_say_what_they_are_for(url, page):
    page.goto(url)
    write, texts = page.get_by_role("button", name="Write"), page.locator("#texts")
    seed, topic = page.get_by_label("Seed"), page.get_by_label("topic")
    seed.fill("", timeout=60_000)
    seed.press_sequentially("7e")
    write.click()
    expect(texts).to_contain_text("Seed must be a whole number")
    seed.fill("7")
    page.get_by_label("Strength").fill("99")
    write.click()
    expect(texts).to_contain_text("Strength must be a number from 0 to 20")
    page.get_by_label("Strength").fill("2")
    topic.fill("cars")
    seed.click()
    write.click()
    expect(texts).to_contain_text("Unknown topic attribute 'cars'")
    topic.fill("Restaurants")
    seed.click()
    write.click()
    seed.fill("8")
    write.click()
    heading = re.compile(r"For \w+ / restaurants / \w+, with seed 8, strength 2\.")
    expect(texts).to_contain_text(heading, timeout=30_000)


def status(url, path="/api/about", body=None, **headers):
    request = urllib.request.Request(url + path, body, {k.title(): v for k, v in headers.items()})
    try:
        with urllib.request.urlopen(request, timeout=60) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.parametrize("path", ["/api/generate", "/gradio_api/queue/join"])
def test_another_site_is_refused(url, path):
    body = json.dumps({"attributes": ASKED}).encode()
    assert status(url, "/api/generate", body, origin=url) == 200
    for headers in [
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "other.example", "origin": "http://other.example"},
        {"content-type": "text/plain"},
    ]:
        assert status(url, path, body, **headers) == 403
    assert status(url, host="other.example") == 403


@pytest.mark.parametrize("command", ["serve", "review"])
def test_beyond_loopback_the_printed_token_is_needed(generator, page, command):
    rows = [{"text": "A new row.", "mood": "glad", "generated": True}]
    target = "g" if command == "serve" else write_lines(generator[1] / "new.jsonl", rows).name
    with Command(command, target, "--host", "0.0.0.0", "--port", "0", cwd=generator[1]) as server:
        port, token = server.printed(r"0\.0\.0\.0:(\d+)/\?token=(\S+)\s").groups()
        url = f"http://127.0.0.1:{port}"
        assert [status(url, path) for path in ("/", "/?token=", "/?token=%C3%A9")] == [403] * 3
        assert status(url, "/", authorization=f"Bearer {token}", host="lab.example") == 200
        assert status(url, f"/?token={token}", origin="http://other.example") == 403
        page.goto(f"{url}/?token={token}")
        if command == "serve":
            page.get_by_role("button", name="Write").click(timeout=60_000)
            expect(page.locator("#texts .sample")).to_have_count(4, timeout=30_000)
        else:
            page.get_by_role("link", name="Start reviewing").click()
            expect(page.locator("#rows .text")).to_have_text("A new row.")
