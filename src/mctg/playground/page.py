"""The Gradio page."""

from html import escape
from typing import Any
from urllib.parse import quote

import gradio

from mctg.core.errors import MctgError
from mctg.core.storage import json_lines
from mctg.data.export import csv_text
from mctg.data.formats.csv import with_mark
from mctg.playground.service import MAX_OPENING, MAX_TEXTS, Order, Service

# Browsers give the clipboard only to localhost and to HTTPS.
COPY_SCRIPT = """
element.addEventListener("click", async ({ target }) => {
  if (target.dataset.copy === undefined) return;
  const status = target.parentElement.querySelector("[role=status]");
  element.querySelectorAll("[role=status]").forEach((other) => { other.textContent = ""; });
  try {
    await navigator.clipboard.writeText(target.dataset.copy);
    status.textContent = "Copied.";
  } catch {
    status.textContent = "The browser does not allow copying here. Select the text instead.";
  }
});
"""

_ANY = "(any)"
_LISTED = 60
_MAX_SEED = 2**53 - 1  # A browser rounds any larger number.

STYLE = """
.sample { padding: .6em .9em; margin-bottom: .5em; border-radius: 8px; white-space: pre-wrap;
  overflow-wrap: anywhere; border: 1px solid var(--border-color-primary); }
.sample small { display: block; margin-top: .3em; }
.take { display: flex; flex-wrap: wrap; align-items: center; gap: .5em; margin: .4em 0; }
.take :is(button, a) { margin: 0; padding: .25em .8em !important; border-radius: 6px;
  border: 1px solid var(--border-color-primary) !important; color: inherit !important;
  font-size: .9em; text-decoration: none !important; cursor: pointer; }
.right { color: #15803d !important; } .wrong, .unseen { color: #c2410c !important; }
"""


def controls_for_one(text: str) -> str:
    return _controls("Copy", text)


def controls_for_all(records: list[dict[str, str]]) -> str:
    """The files have the columns that `mctg generate` writes."""
    header = list(records[0])
    table = with_mark(csv_text(header, records, labels=header[1:]))
    files = [("CSV", "csv", table), ("JSON lines", "jsonl", json_lines(records))]
    links = "".join(
        f'<a download="texts.{ending}" href="data:application/octet-stream,{quote(content)}">'
        f"Download {name}</a>"
        for name, ending, content in files
    )
    return _controls("Copy all", "\n".join(record["text"] for record in records), links)


def _controls(name: str, copied: str, links: str = "") -> str:
    button = f'<button type="button" data-copy="{escape(copied)}">{name}</button>'
    return f'<div class="take">{button}{links}<span role="status"></span></div>'


def build_page(service: Service) -> Any:
    generator = service.generator
    aspects = generator.grid.aspects
    unseen = sorted(
        set(generator.grid.combinations()) - set(generator.seen), key=generator.grid.indices
    )
    first = (unseen or generator.seen)[0]
    strongest = max(20, service.strength or 0)

    def asked(chosen: tuple[str, ...]) -> dict[str, str]:
        """What was typed counts, with or without Enter."""
        named = {aspect: entry for aspect, entry in zip(aspects, chosen) if entry != _ANY}
        return generator.grid.resolve({aspect: entry or "" for aspect, entry in named.items()})

    def mark(*chosen: str) -> str:
        try:
            seen = service.was_seen(asked(chosen))
        except MctgError as error:
            return f'<span class="wrong">{escape(str(error))}</span>'
        if seen:
            return "<b>Seen:</b> the generator trained on such texts."
        return '<b class="unseen">Unseen:</b> the generator had no such text to train on.'

    def write(strength: object, opening: str | None, seed: object, n: object, *chosen: str) -> str:
        try:
            values = {
                "attributes": asked(chosen),
                "opening": _opening(opening or ""),
                "seed": _number("Seed", seed, -_MAX_SEED, _MAX_SEED),
                "n": _number("Texts", n, 1, MAX_TEXTS),
            }
            if service.strength is not None:
                values["strength"] = _number("Strength", strength, 0, strongest, whole=False)
            reply = service.write(order := Order.parse(values, "request"))
        except MctgError as error:
            return f'<p class="wrong" role="alert">{escape(str(error))}</p>'
        labels = dict.fromkeys(aspects, "") | reply["attributes"]
        records = [{"text": text["text"], **labels} for text in reply["texts"]]
        samples = "".join(_sample(text, reply["attributes"]) for text in reply["texts"])
        return _heading(order, labels) + controls_for_all(records) + samples

    with gradio.Blocks(title="mctg playground", analytics_enabled=False) as page:
        name = escape(generator.recipe.method.name)
        gradio.HTML(f"<h1>mctg playground</h1><p>Model-written texts from <b>{name}</b>.</p>")
        with gradio.Row():
            with gradio.Column(scale=2, min_width=300):
                selectors = [
                    gradio.Dropdown(
                        [*names, _ANY] if generator.method.partial_combinations else list(names),
                        value=value,
                        label=aspect,
                        allow_custom_value=True,
                    )
                    for (aspect, names), value in zip(aspects.items(), first)
                ]
                status = gradio.HTML(mark(*first))
                strength = gradio.Number(  # A slider would move an entry into its range unasked.
                    service.strength or 0,
                    step=0.5,
                    label="Strength",
                    info=f"From 0 to {strongest:g}.",
                    visible=service.strength is not None,
                )
                opening = gradio.Textbox(label="Opening", max_length=MAX_OPENING)
                with gradio.Row():
                    seed = gradio.Number(0, label="Seed", precision=0, min_width=80)
                    count = gradio.Number(
                        4, label="Texts", precision=0, minimum=1, maximum=MAX_TEXTS, min_width=80
                    )
                button = gradio.Button("Write", variant="primary")
            with gradio.Column(scale=3, min_width=300):
                texts = gradio.HTML(
                    "Choose attributes and press Write.", elem_id="texts", js_on_load=COPY_SCRIPT
                )
                with gradio.Accordion(
                    f"{len(unseen)} unseen combination(s)", open=len(unseen) < 10
                ):
                    listed = [escape(" / ".join(combination)) for combination in unseen[:_LISTED]]
                    gradio.HTML("<br>".join([*listed, "..."] if len(unseen) > _LISTED else listed))
        gradio.on(
            [selector.change for selector in selectors],
            mark,
            selectors,
            status,
            api_visibility="private",
        )
        gradio.on(
            [button.click, opening.submit],
            write,
            [strength, opening, seed, count, *selectors],
            texts,
            api_visibility="private",
            trigger_mode="always_last",
            preprocess=False,  # Gradio's own checks do not say which entry is at fault.
        )
    return page


def _heading(order: Order, labels: dict[str, str]) -> str:
    """The controls may have changed since, so the texts say what they are for."""
    combination = " / ".join(f"<bdi>{escape(label or _ANY)}</bdi>" for label in labels.values())
    strength = "" if order.strength is None else f", strength {order.strength:g}"
    return f'<p class="asked">For <b>{combination}</b>, with seed {order.seed}{strength}.</p>'


def _number(name: str, entry: object, least: float, most: float, whole: bool = True) -> float:
    if not isinstance(entry, int | float) or not least <= entry <= most or (whole and entry % 1):
        kind = "a whole number" if whole else "a number"
        raise MctgError(f"{name} must be {kind} from {least:,.16g} to {most:,.16g}.")
    return entry


def _opening(entry: str) -> str:
    if len(entry) > MAX_OPENING:
        raise MctgError(f"Opening takes at most {MAX_OPENING} characters. Shorten it.")
    return entry


def _sample(text: dict[str, Any], asked: dict[str, str]) -> str:
    marks = [
        f'<span class="{"right" if found == asked[aspect] else "wrong"}">'
        f"{'&check;' if found == asked[aspect] else '&cross;'} {escape(found)}</span>"
        for aspect, found in (text["verdict"] or {}).items()
        if aspect in asked
    ]
    verdict = f"<small>Judge: {' &nbsp; '.join(marks)}</small>" if marks else ""
    controls = controls_for_one(text["text"])
    return (
        f'<div class="sample"><div dir="auto">{escape(text["text"])}</div>{verdict}{controls}</div>'
    )
