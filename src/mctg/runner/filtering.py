"""The job that fits the filter of drafts. Methods that share a backbone and a split share it."""

from dataclasses import asdict, dataclass
from typing import Any

from mctg.data.corpus import Corpus
from mctg.methods.drafts.filter import DraftFilter, Reader
from mctg.runner.job import Job, Place


@dataclass(frozen=True, eq=False, repr=False)
class FitFilter(Job):
    """Like `Train`, it holds the seen rows and nothing else of the data set."""

    kind = "filter"
    seen: Corpus
    reader: Reader

    def identity(self) -> list[object]:
        return [self.seen.digest, asdict(self.reader)]

    def run(self, place: Place) -> dict[str, Any]:
        DraftFilter.fit(self.reader, self.seen, place.device).save(place.out)
        return {}
