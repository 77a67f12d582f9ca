"""The Gradio page."""

from html import escape
from typing import Any

import gradio

from mctg.core.errors import MctgError
from mctg.playground.service import MAX_OPENING, MAX_TEXTS, Order, Service

_ANY = ("(any)", "")
_LISTED = 60

STYLE = """
.sample { padding: .6em .9em; margin-bottom: .5em; border-radius: 8px; white-space: pre-wrap;
  overflow-wrap: anywhere; border: 1px solid var(--border-color-primary); }
.sample small { display: block; margin-top: .3em; }
.right { color: #15803d !important; } .wrong, .unseen { color: #c2410c !important; }
"""


def build_page(service: Service) -> Any:
    generator = service.generator
    aspects = generator.grid.aspects
    unseen = sorted(
        set(generator.grid.combinations()) - set(generator.seen), key=generator.grid.indices
    )
    first = (unseen or generator.seen)[0]

    def asked(chosen: tuple[str, ...]) -> dict[str, str]:
        return {aspect: attribute for aspect, attribute in zip(aspects, chosen) if attribute}

    def mark(*chosen: str) -> str:
        if service.was_seen(asked(chosen)):
            return "<b>Seen:</b> the generator trained on such texts."
        return '<b class="unseen">Unseen:</b> the generator had no such text to train on.'

    def write(strength: float, opening: str, seed: int, n: int, *chosen: str) -> str:
        values = {"attributes": asked(chosen), "opening": opening or "", "seed": seed or 0, "n": n}
        try:
            order = Order.parse(
                values | {"strength": None if service.strength is None else strength}, "request"
            )
            reply = service.write(order)
        except MctgError as error:
            return f'<p class="wrong">{escape(str(error))}</p>'
        return "".join(_sample(text, reply["attributes"]) for text in reply["texts"])

    with gradio.Blocks(title="mctg playground", analytics_enabled=False) as page:
        name = escape(generator.recipe.method.name)
        gradio.HTML(f"<h1>mctg playground</h1><p>Model-written texts from <b>{name}</b>.</p>")
        with gradio.Row():
            with gradio.Column(scale=2, min_width=300):
                selectors = [
                    gradio.Dropdown(
                        [*names, *[_ANY] * generator.method.partial_combinations],
                        value=value,
                        label=aspect,
                    )
                    for (aspect, names), value in zip(aspects.items(), first)
                ]
                status = gradio.HTML(mark(*first))
                strength = gradio.Slider(
                    0,
                    max(20, service.strength or 0),
                    service.strength or 0,
                    step=0.5,
                    label="Strength",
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
                texts = gradio.HTML("Choose attributes and press Write.", elem_id="texts")
                with gradio.Accordion(
                    f"{len(unseen)} unseen combination(s)", open=len(unseen) < 10
                ):
                    listed = [escape(" / ".join(combination)) for combination in unseen[:_LISTED]]
                    gradio.HTML("<br>".join(listed + ["..."] * (len(unseen) > _LISTED)))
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
        )
    return page


def _sample(text: dict[str, Any], asked: dict[str, str]) -> str:
    marks = [
        f'<span class="{"right" if found == asked[aspect] else "wrong"}">'
        f"{'&check;' if found == asked[aspect] else '&cross;'} {escape(found)}</span>"
        for aspect, found in (text["verdict"] or {}).items()
        if aspect in asked
    ]
    verdict = f"<small>Judge: {' &nbsp; '.join(marks)}</small>" if marks else ""
    return f'<div class="sample">{escape(text["text"])}{verdict}</div>'
