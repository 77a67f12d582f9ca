"""`fill` with a chat model that plans, writes and labels."""

import json
import re
import shlex
from collections import Counter

import datasets
import pandas
import polars
import pytest

import mctg
from mctg.filling.filled_file import FillNote
from mctg.filling.review.session import ReviewSession
from tests.api import made_up, prompt_of
from tests.filling.review.helpers import decide, states, statuses, view
from tests.helpers import flags, read_lines, read_with_others, write_lines

COUNTS = {("glad", "bus"): 12, ("glad", "ferry"): 8, ("sad", "bus"): 3}
ROWS = [
    {"id": i, "text": f"{mood} {line} {text}", "mood": mood, "line": line}
    for (mood, line), count in COUNTS.items()
    for i, text in enumerate(made_up(mood + line, count))
]
HOLE = {"mood": "sad", "line": "ferry"}


def kind(prompt):
    return re.match(r"You are (\w+)", prompt)[1]


def competent(body):
    """A text starts with its labels, so that they can be read off it."""
    prompt = prompt_of(body)
    if kind(prompt) == "studying":
        labels = [{"column": "mood", "label": "sad", "meaning": "It grieves."}]
        return json.dumps({"voice": "Terse.", "labels": labels})
    if kind(prompt) == "labelling":
        found = re.findall(r'^(\d+)\. (?:{"\w+": )?"(\w+) (\w+)', prompt, re.MULTILINE)
        rows = [{"number": int(n), "labels": {"mood": [m], "line": [x]}} for n, m, x in found]
        return json.dumps({"rows": rows})
    count, labels = re.search(r"(?:List|Write) (\d+) .*labels:\n(.*)", prompt).groups()
    texts = [
        " ".join([*re.findall(r": (\w+)", labels), t]) for t in made_up(body["seed"], int(count))
    ]
    if kind(prompt) == "planning":
        return json.dumps({"situations": [f"about {text[-5:]}" for text in texts]})
    several = '{"texts": [{' in prompt
    return json.dumps(
        {"texts": [{"Title": t, "body": f"=More\n{t[::-1]}"} if several else t for t in texts]}
    )


@pytest.fixture
def chat(api):
    api.answer = competent
    api.prompts = lambda name: [p for _, b in api.calls if kind(p := prompt_of(b)) == name]
    return {"endpoint": api.url, "endpoint_model": "m"}


@pytest.fixture
def file(tmp_path):
    return write_lines(tmp_path / "table.jsonl", ROWS)


def writes(api, change):
    def answer(body):
        reply = competent(body)
        is_rows = kind(prompt_of(body)) == "adding"
        return json.dumps(change(json.loads(reply)["texts"])) if is_rows else reply

    api.answer = answer


def test_it_plans_writes_to_the_plan_and_needs_no_model_here(
    api, chat, file, tmp_path, monkeypatch
):
    monkeypatch.setattr("mctg.lm.models.ModelRef.resolve", None)
    arguments = {"options": chat, "only": [HOLE], "instructions": "Mention rain."}
    estimate = mctg.fill(file, 10, dry_run=True, **arguments).estimate
    filled = mctg.fill(file, 10, out=tmp_path / "new.csv", **arguments)
    assert [kind(prompt_of(body)) for _, body in api.calls] == [
        "studying",
        "planning",
        "adding",
        "labelling",
    ]
    [prompt], [cell] = api.prompts("adding"), filled.plan["cells"]
    assert all(
        part in prompt for part in ["Terse.", "It grieves.", "Mention rain.", *cell["situations"]]
    )
    assert re.findall(r"about (\d+) words", prompt) == ["6"] * 12
    assert (len(filled.rows), filled.cells[0]["spares"], estimate["requests"]) == (10, 2, 4)
    sent = sum(len(prompt_of(body)) for _, body in api.calls) / 4
    assert 0.5 < estimate["input_tokens"] / sent < 2


def test_the_users_plan_is_followed_and_keeps_its_edits(api, chat, file, cli, tmp_path):
    command = ["fill", file, "--per-cell", 5, "--out", tmp_path / "new.csv", *flags(chat)]
    assert cli(*command, "--only", "mood=sad,line=ferry", "--plan-only").status == 0
    plan = tmp_path / "new.csv.plan.toml"
    assert not (tmp_path / "new.csv").exists() and not api.prompts("adding")
    plan.write_text(re.sub(r'"about \w+"', '"a lost ticket"', plan.read_text()) + "# Mine.\n")
    assert cli(*command).status == 0
    assert len(api.prompts("studying")) == 1 and len(api.prompts("planning")) == 2
    assert sum("a lost ticket" in prompt for prompt in api.prompts("adding")) == 1
    assert "# Mine." in plan.read_text() and plan.read_text().count("[[cells]]") == 2
    plan.write_text("voice = 3")
    assert "Cannot read the plan" in cli(*command, "--overwrite").err


def test_the_critic_is_blind_and_what_it_drops_is_kept_with_its_reason(api, chat, file, tmp_path):
    writes(
        api,
        lambda texts: [t.replace("ferry", "bus") if i % 3 == 0 else t for i, t in enumerate(texts)],
    )
    filled = mctg.fill(file, 10, only=[HOLE], options=chat, out=tmp_path / "new.csv")
    assert len(filled.rows) == 10 and all("ferry" in row["text"] for row in filled.rows)
    assert {one["reason"] for one in filled.dropped} == {"The model read it as line: bus."}
    assert len(FillNote.read(tmp_path / "new.csv").dropped) == filled.cells[0]["mislabelled"] > 3
    assert not any(
        "line: ferry" in p and "mood: sad; line: ferry" in p for p in api.prompts("labelling")
    )
    api.calls.clear()
    unchecked = mctg.fill(file, 10, only=[HOLE], options=chat, critic=False)
    assert not api.prompts("labelling") and not unchecked.dropped


@pytest.mark.parametrize(
    "reply",
    [
        "I would rather not.",
        '{"rows": 3}',
        '{"rows": [{"number": 99, "labels": {"mood": ["glad"]}}]}',
        '{"rows": [{"number": 1, "labels": {"mood": ["unclear"], "line": []}}]}',
        '{"rows": [{"number": 1, "labels": {"mood": ["glad", "sad"]}}]}',
    ],
)
def test_a_verdict_or_a_plan_that_cannot_be_read_drops_nothing(reply, api, chat, file):
    api.answer = lambda body: competent(body) if kind(prompt_of(body)) == "adding" else reply
    filled = mctg.fill(file, 12, options=chat)
    assert (len(filled.rows), filled.dropped) == (25, [])


def test_a_low_cap_is_spent_on_rows(api, chat, file, caplog):
    assert len(mctg.fill(file, 10, only=[HOLE], options=chat, max_requests=1).rows) == 10
    assert len(api.prompts("adding")) == len(api.calls) == 1
    assert "The cap left no room to check the labels" in caplog.text


def test_personal_details_are_neither_sent_nor_written(api, chat, tmp_path):
    details = ["ann.lee@corp.example", "020 7946 0958", "4111 1111 1111 1111"]
    rows = [row | {"text": f"{row['text']} {details[i % 3]}"} for i, row in enumerate(ROWS)]
    leaks = ["Ann.Lee@corp.example", "+44 20-7946-0958", "4111111111111111"]
    writes(api, lambda texts: [f"{t} {leak}" for t, leak in zip(texts, leaks)] + texts[3:])
    filled = mctg.fill(rows, 10, only=[HOLE], options=chat, out=tmp_path / "new.csv")
    everything = str(api.calls) + "".join(path.read_text() for path in tmp_path.iterdir())
    assert not [detail for detail in details + leaks if detail in everything]
    assert (len(filled.rows), filled.cells[0]["personal"]) == (10, 6)
    mctg.fill(rows, 1, only=[HOLE], options=chat | {"mask": False})
    assert details[0] in str(api.calls)


@pytest.mark.parametrize("label", ["ann.lee@corp.example", "Call 020 7946 0958"])
@pytest.mark.parametrize("command", ["fill", "in-context", "reader"])
def test_a_label_with_a_personal_detail_is_not_sent(label, command, api, chat, tiny, tmp_path):
    rows = [row | {"line": label} if row["line"] == "bus" else row for row in ROWS]
    data = mctg.load([*rows, rows[0] | HOLE | {"text": "sad ferry"}], aspects=["mood", "line"])
    with pytest.raises(mctg.MctgError, match="labels are sent to the model as they are"):
        if command == "fill":
            mctg.fill(data, 5, options=chat)
        elif command == "in-context":
            mctg.train(data, "in-context", options=chat).generate(HOLE)
        else:
            scoring = {key: value for key, value in tiny.items() if "." in key}
            scoring["reader.endpoint_model"] = "m"
            mctg.bench(data, "real-text", out=tmp_path, options=scoring, reader=api.url)
    assert not api.calls


@pytest.mark.parametrize(
    ("arguments", "totals"),
    [
        ({"per_cell": "median"}, [12, 8, 8, 8]),
        ({"per_cell": "max"}, [12, 12, 12, 12]),
        ({"add": 2}, [12, 8, 3, 2]),
        ({"add": 10}, [12, 8, 6, 7]),
    ],
)
def test_a_table_is_balanced(arguments, totals, chat):
    rows = [*ROWS, *mctg.fill(ROWS, options=chat, **arguments).rows]
    assert list(Counter((row["mood"], row["line"]) for row in rows).values()) == totals


def test_one_column_of_labels_is_rehearsed_by_thinning_a_class(api, chat, models):
    def text(label, seed):
        return f"{label} {label * 3} {made_up(seed, 1)[0][:5]}"

    counts = {"north": 70, "south": 70, "rare": 2}
    rows = [{"text": text(k, f"{k}{i}"), "kind": k} for k, n in counts.items() for i in range(n)]
    options = chat | {"judge.model": models["bert"]}
    filled = mctg.fill(rows, 12, options=options, rehearse=True, plan=False, critic=False)
    [cell] = filled.cells
    assert (cell["had"], cell["written"]) == (2, 12) and cell["attributes"]["kind"] != "rare"
    assert filled.rehearsal["verdict"]
    hidden = [row["text"] for row in rows if row["kind"] == cell["attributes"]["kind"]]
    assert sum(text in str(api.calls) for text in hidden) == 2


def test_a_title_and_a_body_are_written_and_reviewed_together(api, chat, cli, tmp_path):
    rows = [
        {"title": r["text"], "body": r["text"].upper(), "mood": r["mood"], "line": r["line"]}
        for r in ROWS
    ]
    rows[0]["title"] = ""
    file, out = write_lines(tmp_path / "table.jsonl", rows), tmp_path / "new.csv"
    command = ["fill", file, "--text", "title", "--text", "body", "--per-cell", 2, "--out", out]
    assert "Only a chat model" in cli(*command).err
    assert cli(*command, *flags(chat)).status == 0
    assert json.dumps({"title": "", "body": rows[0]["body"]}) in api.prompts("studying")[0]
    assert [row["body"][:2] for row in read_with_others(out)] == ["\t="] * 2
    mctg.review(out, out=tmp_path / "all.jsonl", merged=True, keep_all=True)
    *real, first, _ = read_lines(tmp_path / "all.jsonl")
    assert first["body"] == f"=More\n{first['title'][::-1]}" and len(real) == len(rows)
    assert "Give --text once" in cli("score", file, "--text", "title", "--text", "body").err


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".parquet"])
def test_a_second_fill_tops_up_and_loses_no_decision(ending, api, chat, file, cli, tmp_path):
    out = tmp_path / f"new{ending}"
    command = [
        "fill",
        file,
        "--per-cell",
        5,
        "--out",
        out,
        "--instructions",
        "Be brief.",
        *flags(chat),
    ]
    assert cli(*command, "--json").json["rows"] == 7
    session = ReviewSession.open(out)
    decide(session, 0, "edit", "Mended by hand.")
    for number in (2, 3, 4):
        decide(session, number, "reject")
    decide(session, 5, "edit", labels=("glad", "bus"))
    before = [(s.status, s.text, s.labels) for s in states(session)]

    [short] = [cell for cell in view(session)["cells"] if cell["short"]]
    assert (short["short"], short["spares"]) == (4, 1)
    assert cli(*shlex.split(short["command"])[1:], "--json").json["rows"] == 4
    assert "Be brief." in api.prompts("adding")[-1]
    session = ReviewSession.open(out)
    assert [(s.status, s.text, s.labels) for s in states(session)][:7] == before
    assert len({state.text for state in states(session)}) == 11
    assert not any(cell["short"] for cell in view(session)["cells"])
    assert "nothing was written" in cli(*command).err

    assert cli(*command, "--overwrite", "--json").json["rows"] == 6
    assert statuses(ReviewSession.open(out)) == [
        "kept",
        *["rejected"] * 3,
        "kept",
        *["undecided"] * 6,
    ]
    other = write_lines(tmp_path / "other.jsonl", ROWS)
    assert "another table" in cli("fill", other, *command[2:], "--overwrite").err


def test_a_frame_comes_out_as_it_went_in(chat):
    rows = [row | {"id": 2**60 + i} for i, row in enumerate(ROWS)]
    frame = pandas.DataFrame(rows).astype({"mood": "category"})
    filled = mctg.fill(frame, 3, text="text", aspects=["mood", "line"], options=chat)
    alone, merged = filled.to_frame(), filled.to_frame(merged=True)
    assert (len(alone), list(merged.columns)) == (3, [*frame.columns, "generated"])
    assert merged["id"][: len(rows)].tolist() == frame["id"].tolist()
    assert merged["generated"].tolist() == [False] * len(rows) + [True] * 3
    assert merged["mood"].dtype == "category" and "generated" not in frame
    for given in (polars.DataFrame(rows), datasets.Dataset.from_list(rows)):
        merged = mctg.fill(given, 3, options=chat).to_frame(merged=True)
        assert (type(merged), list(merged["line"])[-3:]) == (type(given), ["ferry"] * 3)
    assert len(mctg.fill(rows, 3, options=chat).to_frame(merged=True)) == len(rows) + 3


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "either per_cell= or add="),
        ({"per_cell": "mean"}, "per_cell= must be at least 1, or median or max"),
        ({"per_cell": 9, "tries": 0}, "tries= must be at least 1"),
        ({"per_cell": 9, "aspects": ["text"]}, "among text=, aspects=, mctg.load's group="),
        (
            {"per_cell": 9, "critic": False},
            "critic=False is for a chat model. Name one with model=",
        ),
    ],
)
def test_an_error_in_python_names_arguments(arguments, said, tiny):
    with pytest.raises(mctg.MctgError, match=said):
        mctg.fill(ROWS, options=tiny, **arguments)


def test_the_default_writer_says_what_a_chat_model_would_add(file, tiny, cli):
    command = ["fill", file, "--per-cell", 2, "--dry-run", *flags(tiny)]
    assert "A chat model, named with --model" in cli(*command).err
    assert "can only recombine" not in cli(*command, "--method", "fluent").err


def test_a_control_character_never_reaches_the_file(api, chat, file, tmp_path):
    writes(api, lambda texts: [f"{text}\x00\x07" for text in texts])
    mctg.fill(file, 4, options=chat, out=tmp_path / "new.csv")
    assert mctg.review(tmp_path / "new.csv", out=tmp_path / "kept.csv", keep_all=True)["kept"] == 5
