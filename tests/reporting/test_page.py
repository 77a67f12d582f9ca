"""The report in a real browser."""

from dataclasses import replace
from statistics import fmean
from types import SimpleNamespace

import pytest

import mctg
from mctg.reporting import page as report_page
from tests.reporting.helpers import NASTY

CUT_OFF = """() => {
  const outside = (inner, outer) =>
    inner.width && (inner.left < outer.left - 1 || inner.right > outer.right + 1);
  const box = (element) => element.getBoundingClientRect();
  const all = (selector) => [...document.querySelectorAll(selector)];
  return [
    ...all("body *:not(svg *)").filter((e) => outside(box(e), { left: 0, right: innerWidth })),
    ...all(".fit, td, pre").filter((e) => e.scrollWidth > e.clientWidth + 1),
    ...all("svg text").filter((e) => outside(box(e), box(e.closest("svg")))),
  ].map((e) => e.outerHTML.slice(0, 120));
}"""


@pytest.fixture
def opened(page, tmp_path):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))

    def open_report(results, width=1280):
        (tmp_path / "report.html").write_text(report_page.html(results), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    assert (page.locator("img").count(), errors, page.outside) == (0, [], [])


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done, 50)))")


def test_nothing_is_cut_off_at_any_width(results, opened, with_plots):
    page = opened(results, 390)
    page.evaluate("document.querySelectorAll('details').forEach((d) => { d.open = true; })")
    for width in (390, 320, 768, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        settle(page)
        assert page.evaluate(CUT_OFF) == [], width
        assert page.locator("svg text").first.bounding_box()["height"] >= 10
    assert page.locator("#scores .cards").count() == 0
    assert page.locator("figure svg").count() == 3 * 3 + 1


def test_a_card_names_each_of_its_figures(results, opened):
    card = opened(results, 320).locator("#scores .cards tbody tr").first
    shown = card.locator("td").evaluate_all(
        "cells => cells.map((td) => [getComputedStyle(td, '::before').content, td.textContent])"
    )
    assert shown[:3] == [
        ["none", "meta-ctrl"],
        ['"Best of"', "3"],
        ['"Usable"', "60.0 [50.0, 70.0]"],
    ]


def test_texts_are_browsed_as_text(run, opened):
    page = opened(mctg.report(run, "csv").results)
    page.select_option("[name=Method]", NASTY)
    page.select_option("[name=Side]", "unseen")
    assert page.locator("#samples li > div").all_text_contents() == [NASTY] * 12


@pytest.mark.parametrize(("width", "keyboard"), [(1280, False), (1280, True), (320, False)])
def test_a_cell_of_the_heat_map_leads_to_its_texts(results, opened, width, keyboard):
    page = opened(results, width)
    page.fill("[name=Words]", "a filter that is left over")
    page.get_by_text("table, ACD split 0", exact=True).click()
    cell = page.locator(".heat[data-setting='table, ACD'] a[data-method=meta-ctrl]").first
    cell.press("Enter") if keyboard else cell.click()
    [run] = results.runs["table", "meta-ctrl", "acd"]
    texts = [t for t in run.sides["seen"] if t.attributes == run.split["seen"][0]]
    assert sorted(page.locator("#samples li > div").all_text_contents()) == sorted(
        text.text for text in texts
    )
    assert cell.text_content() == f"{100 * fmean(fmean(t.hits.values()) for t in texts):.0f}"
    assert page.evaluate("document.activeElement.id") == "texts"
    assert -1 < page.locator("#texts h2").bounding_box()["y"] < 700


def test_no_cell_of_a_large_run_leads_to_nothing(results, opened, monkeypatch):
    monkeypatch.setattr(report_page, "_BROWSED_TEXTS", 10)
    counts = (
        opened(results)
        .locator(".heat a")
        .evaluate_all("links => links.map((a) => (a.click(), samples.children.length))")
    )
    assert set(counts) == {1}


def test_texts_can_be_picked_by_their_quality(results, opened):
    def scored(text, natural):
        found = {
            "natural": natural,
            "duplicate": False,
            "usable": natural,
            "hits": text.hits,
            "kept": None,
        }
        return SimpleNamespace(**vars(text) | found)

    for key, [run] in results.runs.items():
        sides = {s: [scored(t, key[1] == NASTY) for t in texts] for s, texts in run.sides.items()}
        results.runs[key] = [replace(run, sides=sides)]
    page = opened(results)
    page.select_option("[name=Quality]", "usable")
    assert set(page.locator("#samples li > div").all_text_contents()) == {NASTY}
    page.select_option("[name=Quality]", "not natural")
    assert "not usablenot natural" in page.locator("#samples small").first.text_content()


def test_the_filters_agree_with_the_list_after_back(results, opened, tmp_path):
    page = opened(results)
    (tmp_path / "other.html").write_text("Another page")

    def agree():
        settle(page)
        chosen = page.input_value("[name=Method]")
        sources = page.locator("#samples small > :first-child").all_text_contents()
        methods = {source.partition(" · ")[0] for source in sources}
        return methods == {chosen} if chosen else len(methods) > 1

    page.select_option("[name=Method]", "ctrl")
    page.locator(".heat a[data-method=meta-ctrl]").first.click()
    page.go_back()
    assert agree()
    page.select_option("[name=Method]", "meta-ctrl")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    assert agree()


def test_the_heat_map_is_printed_in_colour(results, opened):
    page = opened(results)
    page.emulate_media(media="print")
    cell = page.locator(".heat td[style]").first
    assert cell.evaluate("td => getComputedStyle(td).printColorAdjust") == "exact"
