"""Data by name, from a made-up source on a local server and, if it is here, from the real one."""

import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import mctg
from mctg.data.named import catalogue, download
from mctg.data.named.catalogue import Published, judge_path
from tests.helpers import ROOT, records_of, write_lines

SOURCES = ROOT.parent / "shared" / "sources"
REVIEWS = {
    f"{topic}.task.train": "".join(f"{i % 2}\tword {i} about {topic}\n" for i in range(12))
    for topic in ("books", "music")
}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Mirror(SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        self.server.asked.append(self.path)
        target.write(source.read(self.server.most))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("MCTG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MCTG_DATA_MIRROR", str(tmp_path / "mirror"))
    monkeypatch.chdir(tmp_path)
    yield catalogue.catalogue()
    catalogue.catalogue.cache_clear()


@pytest.fixture
def amazon(entries, tmp_path):
    """The folder of its files in the mirror."""
    files = {name: sha256(text) for name, text in REVIEWS.items()}
    entry = entries["amazon"].model_copy(update={"files": files, "per_cell": 5})
    folder = tmp_path / "mirror" / entry.source
    folder.mkdir(parents=True)
    for name, text in REVIEWS.items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCTG_CACHE", str(tmp_path / "another"))
        entries["amazon"] = entry.model_copy(update={"sha256": sha256(entry.table())})
    return folder


@pytest.fixture
def server(tmp_path, monkeypatch):
    handler = partial(Mirror, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked, server.most = [], -1
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.delenv("MCTG_DATA_MIRROR")
        monkeypatch.setattr(download, "GITHUB", f"http://127.0.0.1:{server.server_port}/")
        yield server
        server.shutdown()


def test_a_name_is_downloaded_once_and_a_damaged_table_is_built_again(amazon, server, tmp_path):
    dataset = mctg.load("Amazon")
    assert (dataset.name, len(dataset.corpus), len(server.asked)) == ("amazon", 20, 2)
    assert dataset.arguments()["path"] == "amazon"
    (dataset.path / "gen.jsonl").write_text("{}")
    assert mctg.load("amazon").corpus == dataset.corpus
    assert len(server.asked) == 2


def test_a_cut_off_download_leaves_nothing_and_the_next_try_works(amazon, server, tmp_path):
    server.most = 40
    with pytest.raises(mctg.MctgError, match=r"Cannot fetch .*MCTG_DATA_MIRROR"):
        mctg.load("amazon")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    server.most = -1
    assert len(mctg.load("amazon").corpus) == 20


@pytest.mark.parametrize("by_url", [False, True])
def test_a_changed_or_absent_file_in_a_mirror_is_refused(by_url, amazon, request, monkeypatch):
    if by_url:
        port = request.getfixturevalue("server").server_port
        monkeypatch.setenv("MCTG_DATA_MIRROR", f"http://127.0.0.1:{port}/")
    (amazon / "music.task.train").write_text("1\tanother text\n")
    with pytest.raises(mctg.MctgError, match=r"music\.task\.train does not have its pinned"):
        mctg.load("amazon")
    (amazon / "music.task.train").unlink()
    with pytest.raises(mctg.MctgError, match="Check that MCTG_DATA_MIRROR has that file"):
        mctg.load("amazon")


def test_a_table_that_is_not_the_pinned_one_is_refused(amazon, entries):
    entries["amazon"] = entries["amazon"].model_copy(update={"per_cell": 4})
    with pytest.raises(mctg.MctgError, match="came out differently"):
        mctg.load("amazon")


def test_a_local_path_wins_and_an_unknown_name_lists_the_known(corpus, tmp_path):
    write_lines(tmp_path / "yelp" / "gen.jsonl", records_of(corpus))
    assert mctg.load("yelp").arguments()["path"] == str(tmp_path / "yelp")
    with pytest.raises(mctg.MctgError, match="choose from: sample, yelp, amazon"):
        mctg.load("yelpp")


def test_the_list_needs_no_download_and_names_can_be_fetched_ahead(amazon, cli, tmp_path):
    listed = {one["name"]: one for one in cli("data", "--json").json["data"]}
    assert listed["cebab"]["terms"] == "CC BY 4.0"
    assert listed["paper-mixture"]["judge_rows"] == 4264
    assert not (tmp_path / "cache").exists()
    assert f"amazon is in {tmp_path / 'cache' / 'data' / 'amazon'}" in cli("data", "amazon").out


def papers_archive(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    line = '{{"review": "text {0} {1}", "sentiment": "{2}", "topic_cged": "{3}"}}\n'
    labels = [(s, t) for s in ("Negative", "Positive") for t in ("auto", "opener")]
    with zipfile.ZipFile(path, "w") as archive:
        for name, count in (("gen", rows), ("cls", 4264)):
            lines = "".join(line.format(name, i, *labels[i % 4]) for i in range(count))
            archive.writestr(f"data/Mixture/{name}.jsonl", lines)
        archive.writestr("data/Mixture/unseen.jsonl", "")
        archive.writestr("data/Mixture/../../../outside.txt", "")


def test_the_papers_data_must_have_its_published_counts(tmp_path):
    path = tmp_path / "mirror" / "tqzhong" / "CG4MCTG" / "data_compmctg.zip"
    papers_archive(path, 4799)
    with pytest.raises(mctg.MctgError, match="has 4,799 rows, where the paper has 4,800"):
        mctg.load("paper-mixture")
    papers_archive(path, 4800)
    dataset = mctg.load("paper-mixture")
    assert (len(dataset.generator_text), len(dataset.judge_text)) == (4800, 4264)
    assert dataset.grid.word("topic_cged", "opener") == "hotels"
    assert not list(tmp_path.rglob("outside.txt"))


def test_without_a_mirror_the_papers_data_comes_from_its_drive_file(tmp_path, monkeypatch):
    import gdown

    asked = []

    def from_drive(url, output, **_):
        asked.append(url)
        papers_archive(tmp_path / output, 4800)

    monkeypatch.delenv("MCTG_DATA_MIRROR")
    monkeypatch.setattr(gdown, "download", from_drive)
    assert len(mctg.load("paper-mixture").corpus) == 4800
    assert asked == ["https://drive.google.com/uc?id=1qUI7u2F9gYweinAtz3bGB7B7hpkSAOby"]


def test_the_papers_classifiers_are_unpacked_for_the_data_sets_in_use(entries, tmp_path):
    path = tmp_path / "mirror" / "Tianqi-Zhong" / "Classifiers_For_CompMCTG" / "classifiers.zip"
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as archive:
        for entry in (one for one in entries.values() if isinstance(one, Published)):
            for aspect in list(entry.aspects)[:3]:
                archive.writestr(f"classifiers/{entry.original}/{aspect}/config.json", "{}")
    folder = judge_path("paper", ["paper-yelp"])
    assert sorted(p.name for p in (folder / "paper-yelp").iterdir()) == sorted(
        entries["yelp"].aspects
    )
    assert judge_path("paper-amazon") == folder / "paper-amazon"
    with pytest.raises(mctg.MctgError, match="Fyelp has no classifier of tense"):
        judge_path("paper-fyelp")
    with pytest.raises(mctg.MctgError, match="classifiers are for paper-fyelp"):
        judge_path("paper", ["reviews"])


@pytest.mark.skipif(not SOURCES.is_dir(), reason="the mirror of the real sources is not here")
def test_the_real_sources_give_the_listed_tables_and_splits(entries, monkeypatch):
    monkeypatch.setenv("MCTG_DATA_MIRROR", str(SOURCES))
    for entry in (one for one in entries.values() if not isinstance(one, Published)):
        dataset = mctg.load(entry.name)
        assert len(dataset.corpus) == entry.rows
        assert {a: len(names) for a, names in dataset.grid.aspects.items()} == entry.aspects
        assert bool(dataset.corpus.group_labels) == (entry.name in ("e2e", "cebab", "xsid"))
    found = [mctg.splits("yelp", p) for p in ("original", "hold-out", "acd", "few-shot")]
    assert list(map(len, found)) == [1, 2, 2, 1]
    assert [split.divergence for split in found[2]] == pytest.approx([0.5, 0.5])
