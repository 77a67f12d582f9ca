"""Every request to a chat model and every answer, kept as they happen, with the caps on them."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.jobs import Caps, Job, JobStore

FILE = "chat.sqlite"

_TABLES = """
create table if not exists requests (job, input_tokens, output_tokens, price, model, sent, fault);
create table if not exists answers (name primary key, reply);
"""
_IN_USE: ContextVar["Ledger | None"] = ContextVar("ledger", default=None)


class CapError(MctgError):
    """The next request could pass a cap."""


@dataclass(frozen=True)
class Ledger:
    """Any number of processes may share one. `job` is the one that requests are charged to."""

    database: sqlite3.Connection
    caps: Caps
    job: str

    @classmethod
    @contextmanager
    def open(cls, store: JobStore | None, job: str = "") -> Iterator["Ledger"]:
        """Every chat client uses it within the block. With no store, it lasts as long."""
        path = store.path / FILE if store else ":memory:"
        with store.lock(FILE) if store else nullcontext():
            database = sqlite3.connect(path, 60, check_same_thread=False)
        with closing(database):
            ledger = cls(database, store.caps if store else Caps(), job)
            token = _IN_USE.set(ledger)
            try:
                database.executescript(_TABLES)
                yield ledger
            except sqlite3.Error as error:
                raise MctgError(
                    f"Cannot keep the record of requests in {path}: {error}. Free some space, or "
                    "if the file is damaged, delete it to ask afresh."
                ) from error
            finally:
                _IN_USE.reset(token)

    @classmethod
    @contextmanager
    def in_use(cls) -> Iterator["Ledger"]:
        if ledger := _IN_USE.get():
            yield ledger
        else:
            with cls.open(None) as ledger:
                yield ledger

    def reserve(self, input_tokens: int, output_tokens: int) -> int:
        """Enter a request at the most that it can cost, before it is sent. That stands if it is
        never settled, since a server also charges for an answer that nobody waited for."""
        caps = self.caps
        with self.database:
            self.database.execute("begin immediate")
            if caps != Caps():
                used = self.usage()
                if (caps.requests and used["requests"] >= caps.requests) or (
                    caps.tokens and used["tokens"] + input_tokens + output_tokens > caps.tokens
                ):
                    raise CapError(
                        f"The cap is reached, after {used['requests']:,} requests and "
                        f"{used['tokens']:,} tokens. Raise --max-requests or --max-total-tokens, "
                        "and the same command goes on from here."
                    )
            entry = self.database.execute(
                "insert into requests values (?, ?, ?, null, null, null, 'no reply')",
                (self.job, input_tokens, output_tokens),
            )
        return entry.lastrowid or 0

    def settle(self, entry: int, **found: Any) -> None:
        """`found` has a value for each column of `requests` that is now known."""
        columns = ", ".join(f"{name} = :{name}" for name in found)
        with self.database:
            self.database.execute(f"update requests set {columns} where rowid = {entry}", found)

    def answer(self, name: str) -> dict[str, Any] | None:
        row = self.database.execute("select reply from answers where name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else None

    def keep(self, name: str, reply: Mapping[str, Any]) -> None:
        with self.database:
            self.database.execute("replace into answers values (?, ?)", [name, json.dumps(reply)])

    def usage(self, job: str | None = None) -> dict[str, int]:
        """Of one job, or of all."""
        requests, given, written = self._select(
            "count(*), total(input_tokens), total(output_tokens)", job
        )[0]
        tokens = {"input_tokens": int(given), "output_tokens": int(written)}
        return {"requests": requests, "tokens": sum(tokens.values()), **tokens}

    def summary(self, job: str | None = None) -> dict[str, Any]:
        """The usage with its price, the models that answered, the parameters of the last request
        that was answered, and how many requests failed for each reason."""
        rows = self._select("price, model, sent, fault", job)
        prices, faults = [row[0] for row in rows if row[0] is not None], [row[3] for row in rows]
        answered = [row for row in rows if row[1]]
        return self.usage(job) | {
            "price": round(sum(prices), 6) if prices else None,
            "models": sorted({row[1] for row in answered}),
            "parameters": json.loads(answered[-1][2]) if answered else {},
            "failed": {fault: faults.count(fault) for fault in sorted(set(faults) - {None})},
        }

    def _select(self, columns: str, job: str | None) -> list[Any]:
        query = f"select {columns} from requests where ?1 is null or job = ?1"
        return self.database.execute(query, [job]).fetchall()


def usage_of(store: JobStore) -> dict[str, Any] | None:
    """What a store's jobs have spent, if any has sent a request."""
    if not (store.path / FILE).exists():
        return None
    with Ledger.open(store) as ledger:
        return ledger.summary()


def in_words(usage: Mapping[str, Any]) -> str:
    """A summary or an estimate."""
    said = (
        f"{usage['requests']:,} requests and {usage['tokens']:,} tokens "
        f"({usage['input_tokens']:,} in, {usage['output_tokens']:,} out)"
    )
    if usage.get("models"):
        said += f" of {', '.join(usage['models'])}"
    if (price := usage["price"]) is not None:
        said += ", at a list price of " + ("under $0.01" if price < 0.01 else f"${price:,.2f}")
    if failed := usage.get("failed"):
        said += f". Of those requests, {sum(failed.values()):,} gave nothing: "
        said += ", ".join(f"{count:,} {fault}" for fault, count in failed.items())
    return said


@contextmanager
def charged_to(job: Job, store: JobStore) -> Iterator[dict[str, Any]]:
    """Yield what the job's manifest should record of its requests, filled in as the block ends."""
    record: dict[str, Any] = {}
    with Ledger.open(store, job.name) if job.chats else nullcontext() as ledger:
        yield record
        if ledger:
            record["chat"] = ledger.summary(job.name)
