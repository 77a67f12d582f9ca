import math
from dataclasses import replace

import pytest
import torch

import mctg
from mctg.core.grid import Grid
from mctg.lm.device import seeded
from mctg.lm.states import balanced_sample
from mctg.methods.compose import attribution, steering
from mctg.methods.compose.head import centring
from mctg.methods.compose.states import States, read_states
from mctg.methods.compose.steering import UsualSurprise
from mctg.methods.draft_classifier import Guide, log_chances
from mctg.protocols.space import attribute_matrix
from mctg.scoring.perplexity import likelihoods

WORDS = {
    "A": ["good", "great", "fine"],
    "B": ["bad", "awful", "poor"],
    "C": ["room", "hotel", "bed"],
    "D": ["film", "plot", "cast"],
}
UNSEEN = {"x": "B", "y": "D"}


@pytest.fixture(scope="module")
def generator(tiny):
    """Names that mean nothing, a small corpus, and one combination of four left out."""
    rows = [
        {"text": f"The {noun} is {quality}{ending}", "x": x, "y": y}
        for x, y in ("AC", "AD", "BC")
        for quality in WORDS[x]
        for noun in WORDS[y]
        for ending in (".", "!", " too.", " to me.")
    ]
    options = tiny | {
        "max_updates": 300,
        "epochs": 60,
        "sparsity": 0.3,
        "plausible": 0.03,
        "learning_rate": 0.01,
        "generation.max_tokens": 16,
    }
    return mctg.train(rows, options=options)


def share(records, attribute):
    return sum(any(word in r["text"] for word in WORDS[attribute]) for r in records) / len(records)


def test_it_writes_a_combination_that_it_never_saw(generator):
    records = generator.generate(UNSEEN, 40)
    assert generator.recipe.method.name == "compose"
    assert min(share(records, "B"), share(records, "D")) >= 0.9


def test_an_aspect_can_be_left_open_or_given_no_strength(generator):
    single = {"best_of": 1}
    for records in (
        generator.generate({"x": "B"}, 60, options=single),
        generator.generate(UNSEEN, 60, options=single | {"strengths.y": 0}),
    ):
        assert share(records, "B") >= 0.85
        assert 0.15 < share(records, "C") < 0.85
    with pytest.raises(mctg.MctgError, match="Unknown aspect 'z'"):
        generator.generate(UNSEEN, options={"strengths.z": 1})


def test_the_command_sets_strengths_and_score_reads_open_aspects(generator, cli, tmp_path):
    generator.save(tmp_path / "g")
    ran = cli(
        "generate",
        tmp_path / "g",
        "--set",
        "x=B",
        "-n",
        5,
        "--strength",
        0,
        "--strength",
        "y=9",
        "--json",
    )
    assert ran.json["texts"] == generator.generate(
        {"x": "B"}, 5, options={"strength": 0, "strengths": {"y": 9}}
    )
    assert ran.json["texts"] != generator.generate({"x": "B"}, 5)


def test_an_opening_may_have_words_from_outside_the_corpus(generator):
    opening = "Zürich's 东京 quay"
    for record in generator.generate(
        UNSEEN, 3, opening=opening, options={"generation.max_tokens": 30}
    ):
        assert record["text"].startswith(opening)


def test_guidance_leaves_the_end_tokens_chance_alone_and_adds_no_unlikely_token(
    generator, monkeypatch
):
    scores, seen = steering.Steering.scores, []
    monkeypatch.setattr(
        steering.Steering,
        "scores",
        lambda *a, **k: seen.append(scores(*a, **k)) or seen[-1].clone(),
    )
    chances = []
    for options in ({"strength": 1, "plausible": 0}, {"strength": 30, "plausible": 0.05}):
        seen.clear()
        generator.generate(UNSEEN, opening="The film is bad", options=options | {"best_of": 1})
        chances.append(torch.cat(seen[:5]).softmax(1))
    plain, guided = chances
    torch.testing.assert_close(guided[:, 0], plain[:, 0])
    assert guided[:, 1:][plain[:, 1:] < 0.05 * plain[:, 1:].amax(1, keepdim=True)].max() < 1e-12


def test_the_usual_surprise_is_the_backbones_loss_by_place_and_attribute():
    """Of two tokens, the backbone expects the first. Only texts of a0 have it, at place 0."""
    text, place = torch.arange(8000) // 2, torch.arange(8000) % 2
    labels = torch.tensor([[1.0, 0, 1, 0], [0, 1, 1, 0]]).repeat(2000, 1)
    targets = ((text % 2 == 1) | (place == 1)).long()
    states = States(torch.tensor([[2.0, 0]]).repeat(8000, 1), targets, text, place)
    usual = UsualSurprise(GRID)
    usual.fit(states, torch.arange(8000), torch.eye(2), targets, labels)
    # The additive fit to a loss of 0.13 there, and of 2.13 elsewhere.
    expected = torch.tensor([0.63, 1.63, 1.63, 2.63])
    torch.testing.assert_close(usual(place[:4], labels[text[:4]]), expected, atol=0.02, rtol=0)


def test_pacing_acts_on_excess_surprise_alone(generator, monkeypatch):
    method, options = generator.method, {"best_of": 1, "strength": 1.01, "plausible": 0}

    def write(pacing, usual):
        monkeypatch.setattr(method.surprise, "forward", lambda places, _: usual + 0.0 * places)
        return [
            r["text"] for r in generator.generate(UNSEEN, 150, options=options | {"pacing": pacing})
        ]

    def loss(texts):
        nll, tokens, _ = zip(*likelihoods(method.backbone, texts))
        return sum(nll) / sum(tokens)

    assert write(pacing=1, usual=1000) == write(pacing=0, usual=0)
    assert loss(write(pacing=1, usual=0)) < loss(write(pacing=0, usual=0))


def test_guidance_grows_over_the_ramp(generator):
    def write(**options):
        return generator.generate(UNSEEN, 40, options={"best_of": 1, "pacing": 0} | options)

    assert write(ramp=10**9) == write(strength=1) != write(ramp=1)


def test_the_states_that_are_stored_are_bounded_and_cover_every_cell(build, corpus, monkeypatch):
    from mctg.methods.compose import method
    from mctg.training.loop import Session

    read, stored = method.read_states, []
    monkeypatch.setattr(method, "read_states", lambda *a: stored.append(read(*a)) or stored[-1])
    lopsided = replace(
        corpus,
        **{
            k: getattr(corpus, k)[:17] * 50 + getattr(corpus, k)
            for k in ("texts", "combinations", "groups")
        },
    )
    stats = build("compose", max_positions=400).fit(lopsided, Session())
    assert 380 < len(stored[0].vectors) <= 400
    assert balanced_sample(lopsided, 16, 400, build("compose").backbone, 0).cells == corpus.cells
    assert stats["texts_read"] < 30


def test_two_rows_are_enough_to_train_on(tiny):
    generator = mctg.train([{"text": "a", "x": "1"}, {"text": "b c", "x": "2"}], options=tiny)
    assert all(record["text"] for record in generator.generate())


GRID = Grid.from_shape("2x2")
DIAGONAL = torch.tensor(attribute_matrix(GRID, [("a0", "b0"), ("a1", "b1")])).float()


def test_confounded_aspects_are_known_for_what_they_are():
    grid = Grid.from_shape("2x2x2")
    cells = [("a0", "b0", "c0"), ("a1", "b1", "c0"), ("a1", "b1", "c1")]
    design = torch.tensor(attribute_matrix(grid, cells))
    assert attribution.identified_aspects(design, grid).tolist() == [False, False, True]


def test_a_telling_name_claims_its_tokens_and_seen_combinations_do_not_change():
    """Tokens 0 and 1 mark aspect a, and tokens 2 and 3 mark b. The counts cannot say so."""
    counts = torch.tensor([[90.0, 10, 90, 10, *[50] * 4], [10, 90, 10, 90, *[50] * 4]])
    shifts = torch.zeros(4, 8)
    shifts[:2, :2] = shifts[2:, 2:4] = torch.tensor([[1.0, -1], [-1, 1]])
    learnt = centring(GRID) @ DIAGONAL.T @ counts.log() / 2

    def effects(shifts):
        found = attribution.attribute_effects(counts, DIAGONAL, shifts, torch.eye(8), GRID)
        divided = ((found.mixing @ learnt.T[..., None])[..., 0] + found.offset).T
        torch.testing.assert_close(
            DIAGONAL @ divided[:4] + divided[4], DIAGONAL @ learnt, atol=1e-3, rtol=0
        )
        return divided[[0, 2]][:, [0, 2]]

    whole = math.log(9) / 2
    torch.testing.assert_close(effects(shifts), whole * torch.eye(2), atol=0.1, rtol=0)
    torch.testing.assert_close(
        effects(0 * shifts), torch.full((2, 2), whole / 2), atol=1e-3, rtol=0
    )


def test_it_trains_and_reloads_on_a_confounded_split(table, tiny, tmp_path):
    trained = mctg.train(table, split="few-shot:0", options=tiny, out=tmp_path / "g")
    assert not trained.method.identified.any()
    assert mctg.generate(tmp_path / "g") == trained.generate()


@pytest.mark.parametrize("signal", [0.0, 0.5])
def test_a_guide_fitted_on_five_rows_a_cell_is_as_sure_as_it_is_right(signal):
    grid = Grid.from_shape("2x3")
    cells = torch.tensor(attribute_matrix(grid, grid.combinations())).float()
    with seeded(0):
        means = signal * torch.randn(5, 200)
        labels, fresh = cells.repeat_interleave(5, 0), cells.repeat(200, 1)
        rows, fresh_rows = (y @ means + torch.randn(len(y), 200) for y in (labels, fresh))
    guide = Guide(200, grid)
    guide.cross_fit(rows, labels, torch.arange(30) % 5)
    for logits, truth in zip(guide(fresh_rows, fresh).split([2, 3], 1), fresh.split([2, 3], 1)):
        sure, picked = logits.softmax(1).max(1)
        assert abs(sure.mean() - (picked == truth.argmax(1)).float().mean()) < 0.12


def test_a_thin_tables_guide_still_tells_its_attributes_apart(tiny):
    rows = [
        {"text": f"The {WORDS[y][i % 3]} is {WORDS[x][i // 2]}.", "x": x, "y": y}
        for x, y in ("AC", "AD", "BC", "BD")
        for i in range(5)
    ]
    method = mctg.train(rows, options=tiny).method
    states = read_states(method.backbone, method.encode([row["text"] for row in rows]))
    asked = method.one_hot([(row["x"], row["y"]) for row in rows])
    logits = method.guide(method.pool(states, len(rows)), asked)
    assert log_chances(logits, asked, (2, 2)).exp().mean() > 0.8
