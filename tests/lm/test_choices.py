"""A reply of given parts, beside the same reply scored whole for one prompt at a time."""

import pytest
import torch

from mctg.benchmark.conformance import save_tiny_model
from mctg.lm.backbone import Backbone
from mctg.lm.choices import likeliest_parts

PARTS = [
    ['{"sense": "yes",', '{"sense": "no",'],
    [f' "topic": "{topic}",' for topic in ("the room", "the food", "the", "a film", "q", "x")],
    [' "only": "one",'],
    [" a", " b", " c", " a b"],
]


@torch.no_grad()
def one_by_one(backbone, prompt):
    prefix, reply, places = backbone.whole_prefix([prompt]), "", []
    for choices in PARTS:
        ways = backbone.encode([reply + choice for choice in choices])
        places.append(int(backbone.nll(prefix, ways, [0] * len(ways)).argmin()))
        reply += choices[places[-1]]
    return places


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mpt"])
@pytest.mark.parametrize("shared", ["", "Label the text below. Text: "])
def test_the_parts_are_those_that_make_the_whole_reply_likeliest(corpus, tmp_path, kind, shared):
    backbone = Backbone(save_tiny_model(kind, tmp_path, corpus.texts, initializer_range=0.4), "cpu")
    prompts = backbone.chat_tokens([shared + text for text in corpus.texts[::7][:35]])
    wanted = [one_by_one(backbone, prompt) for prompt in prompts]
    assert likeliest_parts(backbone, prompts, PARTS) == wanted
    assert likeliest_parts(backbone, prompts[:1], PARTS) == wanted[:1]
    assert len(set(map(tuple, wanted))) > 3
