"""One small table, and ways to save it."""

import csv

HEADER = ["text", "feeling", "line"]
ROWS = [
    [f"The ride to stop {i} took a while.", ["calm", "cross"][i % 2], ["bus", "tram"][i // 2 % 2]]
    for i in range(12)
]
RECORDS = [dict(zip(HEADER, row)) for row in ROWS]


def content(dataset):
    return [[text, *c] for text, c in zip(dataset.corpus.texts, dataset.corpus.combinations)]


def csv_file(folder, rows, encoding="utf-8", **options):
    with (folder / "t.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return folder / "t.csv"
