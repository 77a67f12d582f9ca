from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

import mctg
from mctg.core.grid import Grid
from mctg.data.corpus import Corpus, canonical

GRID = Grid.from_shape("2x2")
ROWS = st.lists(
    st.tuples(
        st.sampled_from([form.format(i) for i in range(25) for form in ("text {}", "Text  {}")]),
        st.sampled_from(GRID.combinations()),
        st.sampled_from(["", "", "", *"abcdefgh"]),
    ),
    min_size=1,
    max_size=40,
)


@given(ROWS)
def test_dividing_parts_no_group_or_duplicate_and_empties_no_cell(rows):
    corpus = Corpus.build(GRID, *zip(*rows))
    rest, held_out = corpus.divide(0.4)
    assert rest.counts + held_out.counts == corpus.counts
    assert rest.cells == corpus.cells
    assert not set(map(canonical, rest.texts)) & set(map(canonical, held_out.texts))
    sides = {(group, text in held_out.texts) for text, _, group in rows if group}
    assert len(sides) == len({group for group, _ in sides})


@given(ROWS)
def test_dividing_does_not_depend_on_the_order_of_rows(rows):
    first, second = (Corpus.build(GRID, *zip(*r)).divide(0.4)[1] for r in (rows, rows[::-1]))
    assert sorted(first.texts) == sorted(second.texts)


def test_a_table_is_divided_sixty_to_forty_in_every_cell():
    dataset = mctg.load("sample")
    assert set(dataset.generator_text.counts.values()) == {102}
    assert set(dataset.judge_text.counts.values()) == {68}


def test_the_sample_corpus_is_large_distinct_and_varied():
    corpus = mctg.load("sample").corpus
    assert corpus.grid.shape == (2, 3, 2)
    assert len(set(map(canonical, corpus.texts))) == len(corpus) >= 1900
    openings = Counter(tuple(text.split()[:3]) for text in corpus.texts)
    assert openings.most_common(1)[0][1] < 20
