import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.lm.sampler import Request
from mctg.methods.generator import fit_generator
from mctg.training.loop import Session

KEY = "not-a-real-key-1234"
ASKED = {"sentiment": "negative", "topic": "hotels", "tense": "past"}


@pytest.fixture
def seen(corpus):
    return corpus.only(mctg.splits(mctg.load("sample"), count=1)[0].seen)


def test_demonstrations_are_seen_texts_that_show_each_asked_attribute(recipe, seen, corpus):
    method = fit_generator(
        recipe("in-context", shots=3, max_tokens=100), seen, Session(), "cpu"
    ).method
    for wanted in corpus.cells:
        shots = method.demonstrations(wanted)
        assert len(shots) == 3
        assert set(shots) <= set(zip(seen.combinations, seen.texts))
        assert set(wanted) <= {attribute for cell, _ in shots for attribute in cell}
        assert method.prompt(wanted).endswith(
            "sentiment: {}; topic: {}; tense: {}\n".format(*wanted)
        )


def test_a_chat_template_is_used_where_there_is_one(recipe, seen, monkeypatch):
    method, fed = fit_generator(recipe("in-context", "llama"), seen, Session(), "cpu").method, []
    embed = method.backbone._embed_each
    monkeypatch.setattr(method.backbone, "_embed_each", lambda ids: fed.extend(ids) or embed(ids))
    method.prefix(seen.cells[:1])
    method.backbone.tokenizer.chat_template = "{{ eos_token }}[{{ messages[0].content }}] Reply:"
    method.prefix(seen.cells[:1])
    start, prompt = "<|endoftext|>", method.prompt(seen.cells[0])
    assert list(map(method.backbone.decode, fed)) == [start + prompt, f"{start}[{prompt}] Reply:"]


def test_a_text_ends_at_a_line_break(recipe, seen):
    generator = fit_generator(
        recipe("in-context", shots=1, generation={"max_tokens": 100, "top_k": 512}),
        seen,
        Session(),
        "cpu",
    )
    assert not any(
        "\n" in text for text in generator.write([Request(seen.cells[0], "", i) for i in range(40)])
    )


def test_a_prompt_that_cannot_fit_is_refused_before_training(build):
    with pytest.raises(mctg.MctgError, match="1024 positions"):
        build("in-context", shots=60)


@pytest.mark.real_models
def test_a_real_models_prompt_makes_texts_of_its_combination_likelier(corpus):
    method = mctg.train("sample", "in-context", split="acd:0").method
    cells = [corpus.cells[0], corpus.cells[-1]]
    prefix = method.prefix(cells)
    for own, cell in enumerate(cells):
        texts = method.encode(corpus.only([cell]).texts[:6])
        nll = [method.backbone.nll(prefix, texts, [row] * 6).sum() for row in (own, 1 - own)]
        assert nll[0] < nll[1] - 2


@pytest.fixture
def server(api):
    """It answers with each entry of its script in turn, and then with completions."""
    api.script, complete = [], api.answer

    def answer(body):
        if not api.script:
            return complete(body)
        status = api.script.pop(0)
        return None if status == "hang" else (status, {"error": f"Bearer {api.key}"})

    api.answer = answer
    return api


@pytest.fixture
def remote(server, recipe, seen):
    url = f"http://127.0.0.1:{server.server_port}/v1"
    return fit_generator(
        recipe("in-context", endpoint=url, endpoint_model="m"), seen, Session(), "cpu"
    )


def test_an_endpoint_gets_the_prompt_and_the_key_which_is_never_stored(server, remote, tmp_path):
    remote.save(tmp_path / "g")
    [record] = mctg.generate(
        tmp_path / "g", ASKED, opening="Well,", options={"generation.max_tokens": 30}
    )
    [(authorization, body)] = server.calls
    assert (authorization, body["model"]) == (f"Bearer {KEY}", "m")
    assert body["messages"][0]["content"].startswith(remote.method.prompt(tuple(ASKED.values())))
    assert record["text"] == f"Well, reply {body['seed']}"
    assert not any(KEY.encode() in file.read_bytes() for file in (tmp_path / "g").iterdir())


def test_rate_limits_and_time_outs_are_retried(server, remote):
    server.script += [429, "hang"]
    assert remote.generate(ASKED, options={"timeout": 0.3})[0]["text"].startswith("reply")
    assert len(server.calls) == 3


@pytest.mark.parametrize(("script", "calls"), [([500, 500], 2), ([401], 1)])
def test_a_failing_endpoint_is_reported_without_the_key(server, remote, script, calls):
    server.script += script
    with pytest.raises(mctg.MctgError, match=str(script[0])) as caught:
        remote.generate(ASKED, options={"retries": 1})
    assert len(server.calls) == calls
    assert KEY not in str(caught.value)


def test_a_key_in_the_url_is_refused(server, recipe):
    with pytest.raises(mctg.MctgError, match="OPENAI_API_KEY"):
        recipe(
            "in-context",
            endpoint=f"http://me:{KEY}@127.0.0.1:{server.server_port}",
            endpoint_model="m",
        )


def test_a_template_replaces_the_prompt_and_is_stored_whole(recipe, seen, tmp_path):
    (tmp_path / "prompt.txt").write_text('On {topic}, as {"a": 1}:\n{examples}\n-> {labels}')
    own = recipe("in-context", shots=1, template=str(tmp_path / "prompt.txt"))
    (tmp_path / "prompt.txt").unlink()
    method = fit_generator(own, seen, Session(), "cpu").method
    [(_, shown)] = method.demonstrations(cell := tuple(ASKED.values()))
    assert method.prompt(cell).startswith('On hotels, as {"a": 1}:\nsentiment: ')
    assert method.prompt(cell).endswith(
        f"{shown}\n-> sentiment: negative; topic: hotels; tense: past"
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{labels} {exmples}", "Did you mean 'examples'"),
        ("On {topic}", "ask for sentiment"),
        ("absent.txt", "absent.txt"),
    ],
)
def test_a_bad_template_is_refused(build, template, message):
    with pytest.raises(mctg.MctgError, match=message):
        build("in-context", template=template)


def test_a_template_is_not_told_todays_date(backbone, monkeypatch):
    fed = []
    monkeypatch.setattr(backbone, "_input_prefix", lambda inputs: None)
    monkeypatch.setattr(backbone, "_embed_each", fed.extend)
    backbone.tokenizer.chat_template = "{{ eos_token }}{{ strftime_now('%d %B %Y') }}"
    backbone.chat_prefix(["Hello"])
    assert backbone.decode(fed[0]).endswith("01 January 2025")


def test_a_full_stop_that_shares_a_token_with_the_line_break_is_kept(recipe, seen, tmp_path):
    folder = save_tiny_model("gpt2", tmp_path, seen.texts, vocab_size=513)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([".\n\n"])
    tokenizer.save_pretrained(folder)
    generator = fit_generator(recipe("in-context", backbone=folder), seen, Session(), "cpu")
    backbone = generator.method.backbone
    [[token]], logits = backbone.encode([".\n\n"]), backbone.logits
    backbone.logits = lambda hidden: logits(hidden).index_fill(1, torch.tensor([token]), 99)
    assert generator.write([Request(seen.cells[0], "It was bad")]) == ["It was bad."]


@pytest.mark.parametrize("method", ["in-context", "compose", "mean-difference", "ctrl"])
def test_a_model_that_also_sees_images_can_be_the_backbone(method, table, tiny, models, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = {"vocab_size": 512, "head_dim": 16, "num_key_value_heads": 1, "num_hidden_layers": 2}
    vision = {"image_size": 28, "patch_size": 14, "num_hidden_layers": 2}
    config = AutoConfig.for_model(
        "gemma3", text_config=sizes | text, vision_config=sizes | vision, mm_tokens_per_image=4
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(models["gpt2"]).save_pretrained(tmp_path)
    options = {"backbone": str(tmp_path), "generation.max_tokens": 6, "max_tokens": 12}
    options |= {"max_updates": 2} if method in ("compose", "ctrl") else {}
    generator = mctg.train(table, method, options=options)
    assert generator.method.backbone.context == config.text_config.sliding_window
    assert generator.generate(ASKED)[0]["text"]


def test_a_prompt_is_read_once_for_all_the_batches_of_its_texts(recipe, seen, monkeypatch):
    generator, prompts = fit_generator(recipe("in-context", shots=2), seen, Session(), "cpu"), []
    wanted, read = generator.generate(ASKED, 5), generator.method.backbone.chat_prefix
    monkeypatch.setattr(type(generator.method), "max_rows", 2)
    monkeypatch.setattr(
        generator.method.backbone, "chat_prefix", lambda some: prompts.extend(some) or read(some)
    )
    assert generator.generate(ASKED, 5) == wanted and len(prompts) == 1
