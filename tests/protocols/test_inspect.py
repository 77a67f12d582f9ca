import mctg
from tests.helpers import records_of, write_lines


def test_every_kind_of_problem_is_named(corpus, cli, tmp_path):
    rows = [r for r in records_of(corpus) if (r["topic"], r["tense"]) != ("movies", "past")]
    rows = [r for i, r in enumerate(rows) if i > 14]
    rows += [
        rows[-1],
        rows[-2] | {"sentiment": "negative"},
        {**rows[5], "text": "Oops.", "topic": "hotles"},
        {"text": "No labels."},
    ]
    found = mctg.inspect(rows)
    assert (found["duplicates"], found["skipped_rows"], len(found["conflicts"])) == (2, 1, 1)
    assert found["misspelt"] == [
        {"aspect": "topic", "attribute": "hotles", "count": 1, "likely": "hotels"}
    ]
    assert {"sentiment": "negative", "topic": "hotels", "tense": "past"} in found["thin"]
    assert {"sentiment": "positive", "topic": "movies", "tense": "past"} in found["missing"]
    assert found["undetermined"] == []
    shown = cli("inspect", write_lines(tmp_path / "t.jsonl", rows)).out
    assert all(
        word in shown for word in ("thin 2", "empty", "but determined", "conflicting", "hotels?")
    )


def test_confounding_is_explained_by_inspect_split_and_bench(corpus, cli, table, tiny, tmp_path):
    rows = [
        r for r in records_of(corpus) if (r["sentiment"] == "positive") == (r["tense"] == "past")
    ]
    found = mctg.inspect(rows)
    assert found["confounded"] == [["sentiment", "tense"]]
    assert found["undetermined"] == found["missing"]
    assert len(found["worth_collecting"]) == 1
    assert "confounds sentiment with" in cli("split", table, "--protocol", "few-shot").err
    planned = mctg.bench(table, "ctrl", "few-shot", out=tmp_path, options=tiny, dry_run=True)
    assert any("confounds sentiment with" in note for note in planned.notes)
