"""The one client for chat models. It learns what a server takes, and pays once for each answer."""

import json
import random
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

from mctg.chat.faults import TEMPORARY, Fault
from mctg.chat.ledger import CapError, Ledger
from mctg.chat.replies import Reply, tokens_in
from mctg.chat.settings import PACE, ChatSettings
from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.core.progress import log, progress

if TYPE_CHECKING:
    from mctg.chat.exchange import Connection, Exchange

THINKING_TOKENS = 8000
"""What a reasoning model may spend beyond the reply that was asked for."""

_PROBE_TOKENS = 1000
_LOOPING = 5  # A text that compresses more than this repeats itself.
_HOPELESS_REPLIES = 8
_SMALLEST_SHARE = 1 / 64
_SMALLEST_WINDOW = 256
_LONGEST_BACK_OFF = 30

T = TypeVar("T")


@dataclass(frozen=True)
class Size:
    """The shares of its examples and of its texts that a request can have on this server."""

    examples: float = 1
    texts: float = 1


@dataclass(frozen=True)
class Question:
    prompt: str
    max_tokens: int
    seed: int = 0
    temperature: float = 1
    top_p: float = 1
    schema: Mapping[str, Any] | None = None
    """The JSON schema that the reply should follow."""


def object_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON schema of an object with just these fields, as strict servers want it."""
    return {
        "type": "object",
        "properties": dict(fields),
        "required": list(fields),
        "additionalProperties": False,
    }


def array_of(items: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": dict(items)}


@dataclass(frozen=True)
class Task(Generic[T]):
    question: Callable[[Size], Question]
    read: Callable[[Reply], T | None]
    """It gives None for a reply that holds no answer, which is then not kept."""
    optional: bool = False
    """Whether the job can do without its answer, which then says nothing of the model."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T | None
    filtered: bool = False


@dataclass(frozen=True)
class _Limits:
    """What the server has shown of itself."""

    size: Size = Size()
    refused: frozenset[str] = frozenset()
    room: int = THINKING_TOKENS
    thinks: bool | None = None
    window: int = 0
    """The tokens that it kept of a prompt that it cut."""


@dataclass
class ChatClient:
    settings: ChatSettings
    _limits: _Limits = field(default_factory=_Limits)
    _reached: bool = False
    _answered: bool = False
    _useless: int = 0
    _flying: int = 0

    def __post_init__(self) -> None:
        self.server = self.settings.server()

    def ask(
        self, tasks: Sequence[Task[T]], arrived: Callable[[int, Answer[T]], None] | None = None
    ) -> list[Answer[T]]:
        """An answer to each task. `arrived` is told of each as it comes, with the task's index.

        After an error or a cap, the requests in flight are finished and kept. An interrupt drops
        them.
        """
        answers: dict[int, Answer[T]] = {}

        def take(index: int, answer: Answer[T]) -> None:
            answers[index] = answer
            advance(1)
            if arrived:
                arrived(index, answer)

        self.server.check()
        # A thread of its own lets this work in a notebook, and lets Ctrl-C cancel it at once.
        with (
            Ledger.in_use() as ledger,
            progress("asking", len(tasks)) as advance,
            start_blocking_portal() as portal,
        ):
            portal.call(self._ask_all, tasks, ledger, take)
        return [answers[index] for index in range(len(tasks))]

    def estimate(self, requests: Sequence[tuple[Question, int, int]]) -> dict[str, Any]:
        """Each entry is a question, the usual tokens of its reply, and how often it is asked."""
        sizes = [(tokens_in(question.prompt), reply, n) for question, reply, n in requests]
        given, written = (sum(size[part] * size[2] for size in sizes) for part in (0, 1))
        count = sum(n for *_, n in sizes)
        each = self.server.price(given // count, written // count) if count else 0
        return {
            "requests": count,
            "tokens": given + written,
            "input_tokens": given,
            "output_tokens": written,
            "price": each and round(each * count, 6),
        }

    async def _ask_all(
        self, tasks: Sequence[Task[T]], ledger: Ledger, take: Callable[[int, Answer[T]], None]
    ) -> None:
        from mctg.chat.exchange import Connection  # Its libraries take seconds to import.

        waiting, errors = list(enumerate(tasks))[::-1], list[Exception]()

        async def work(alone: bool = False) -> None:
            while waiting and not errors:
                if alone and self._reached and (self._answered or waiting[-1][1].optional):
                    return
                index, task = waiting.pop()
                try:
                    take(index, await self._answer(task, connection, ledger))
                except Exception as error:
                    errors.append(error)

        async with Connection(self.server, self.settings) as connection:
            # Until one succeeds they go singly, to find a wrong key or a limit only once.
            await work(alone=True)
            async with anyio.create_task_group() as group:
                for _ in range(self.settings.concurrency):
                    group.start_soon(work)
        if errors:
            raise errors[0]

    async def _answer(self, task: Task[T], connection: "Connection", ledger: Ledger) -> Answer[T]:
        model = self.settings.model_dump(include=ChatSettings.model_fields.keys() - {*PACE})
        name = digest(model, asdict(task.question(Size())))
        if (kept := ledger.answer(name)) and (value := task.read(Reply(**kept))) is not None:
            self._answered |= not task.optional
            return Answer(value)
        tries, probe = 0, 0
        while True:
            limits = self._limits
            question = task.question(limits.size)
            room = limits.room if limits.thinks else min(probe, limits.room)
            exchange, entry, outcome = await self._send(question, room, connection, ledger)
            if isinstance(outcome, Reply):
                value = task.read(outcome)
                self._reached = True
                if probe := self._more_room(outcome, room):
                    ledger.settle(entry, fault="cut off")
                    continue
                if value is None:
                    ledger.settle(entry, fault="blank or unreadable")
                    self._give_up_early(task, outcome)
                else:
                    ledger.keep(name, asdict(outcome))
                    self._answered |= not task.optional
                return Answer(value)
            if outcome.kind == "filtered" or (outcome.kind == "not a completion" and self._reached):
                self._give_up_early(task, outcome)
                return Answer(None, outcome.kind == "filtered")
            if outcome.kind in TEMPORARY and tries < self.settings.retries:
                tries += 1
                await self._back_off(outcome, tries)
            elif limits == self._limits:  # Otherwise another request has met this limit already.
                self._limits = self._adapted(outcome, task, exchange, room)

    async def _send(
        self, question: Question, room: int, connection: "Connection", ledger: Ledger
    ) -> tuple["Exchange", int, Reply | Fault]:
        from mctg.chat.exchange import Exchange

        most = question.max_tokens + room
        sampling = {"max_tokens": most, "seed": question.seed, "temperature": question.temperature}
        sampling |= {"top_p": question.top_p} if question.top_p < 1 else {}
        exchange = Exchange(question.prompt, sampling, question.schema, self._limits.refused)
        own = [v for k, v in self.settings.parameters.items() if re.match("max.*[Tt]okens", k)]
        entry = await self._reserve(ledger, 2 * tokens_in(question.prompt), max([most, *own]))
        self._flying += 1
        try:
            outcome = await connection.ask(exchange)
        finally:
            self._flying -= 1
        read = exchange.input_tokens
        if isinstance(outcome, Reply) and _was_cut(question.prompt, read, self._limits.window):
            outcome = Fault("prompt cut", f"it read only {read} tokens of a prompt")
        fault = outcome.kind if isinstance(outcome, Fault) else None
        if exchange.response is None and (fault == "timed out" or self._reached):
            ledger.settle(entry, fault=fault)  # The server may have done the work.
        else:
            used = exchange.input_tokens, exchange.output_tokens
            ledger.settle(
                entry,
                input_tokens=used[0],
                output_tokens=used[1],
                price=self.server.price(*used) if any(used) else None,
                model=exchange.model,
                sent=json.dumps(exchange.sent),
                fault=fault,
            )
        if not fault and not self._reached:
            for name in ("temperature", "top_p"):
                if getattr(question, name) not in (0, 1) and not exchange.has(name):
                    log.warning(f"{self.server.model} is asked with no {name}.")
        return exchange, entry, outcome

    async def _reserve(self, ledger: Ledger, given: int, written: int) -> int:
        """Requests in flight are entered at their most, so there may be room once they land."""
        while True:
            try:
                return ledger.reserve(given, written)
            except CapError:
                if not self._flying:
                    raise
            await anyio.sleep(0.05)

    def _more_room(self, reply: Reply, room: int) -> int:
        """The room with which to ask again for a reply that may have been cut off while thinking.

        Reasoning can come unmarked, so the first reply that is cut off gets a little more in any
        case. It then gets all there is, unless it goes round in a loop, as a small model's may.
        """
        limits, text = self._limits, reply.text.encode(errors="replace")
        reasoned = reply.reasoned or (reply.cut_off and not text)
        if reasoned:
            self._limits = replace(limits, thinks=True)
        if not reply.cut_off or room >= limits.room:
            more = 0
        elif reasoned or limits.thinks:
            more = limits.room
        elif limits.thinks is False or (room and len(text) > _LOOPING * len(zlib.compress(text))):
            more = 0
        else:
            more = limits.room if room else _PROBE_TOKENS
        if room and not more and self._limits.thinks is None:
            self._limits = replace(limits, thinks=False)
        return more

    def _adapted(self, fault: Fault, task: Task[T], exchange: "Exchange", room: int) -> _Limits:
        """Limits under which the request may pass."""
        limits = self._limits
        if fault.kind == "bad request" and (name := _refused_parameter(fault, exchange)):
            if name != "max_tokens":
                log.warning(f"{self.server.model} does not take {name}, so it is left out.")
            # Only reasoning models want the limit under its newer name.
            thinks = True if name == "max_tokens" else limits.thinks
            return replace(limits, refused=limits.refused | {name}, thinks=thinks)
        if fault.kind not in ("too long", "reply limit", "prompt cut"):
            raise fault.error(self.server)
        size, question = limits.size, task.question(limits.size)
        if fault.kind != "prompt cut" and room > max(question.max_tokens, _SMALLEST_WINDOW):
            return replace(limits, room=room // 2)
        while size.texts > _SMALLEST_SHARE:
            size = Size(size.examples / (1 if fault.kind == "reply limit" else 2), size.texts / 2)
            if task.question(size) != question:
                log.warning(f"A request was too large for {self.server.model}, so they are halved.")
                window = exchange.input_tokens if fault.kind == "prompt cut" else limits.window
                return replace(limits, size=size, window=window)
        raise fault.error(self.server)

    async def _back_off(self, fault: Fault, tries: int) -> None:
        wait = fault.wait
        if wait is None:
            wait = min(2**tries / 4, _LONGEST_BACK_OFF) * random.uniform(0.75, 1)
        if wait > _LONGEST_BACK_OFF:
            log.warning(f"{self.server.model} is busy, and asks us to wait {wait:.0f} s.")
        await anyio.sleep(wait)

    def _give_up_early(self, task: Task[T], outcome: Reply | Fault) -> None:
        self._useless += not task.optional
        if self._answered or self._useless < _HOPELESS_REPLIES:
            return
        if isinstance(outcome, Fault):
            raise outcome.error(self.server)
        how = "was cut off, and " if outcome.cut_off else ""
        shown = f"began:\n\n{outcome.text[:400]}\n\n" if outcome.text else "was blank. "
        raise MctgError(
            f"None of the first {self._useless} replies of {self.server.model} held an answer. The "
            f"last {how}{shown}Name another model, or if this one reasons at length, limit that, "
            "as with -O parameters.reasoning_effort=low."
        )


def _refused_parameter(fault: Fault, exchange: "Exchange") -> str | None:
    """The sent parameter that the server names. A server that has no structured output may say so
    in any words, so that is given up for a refusal that names nothing."""
    from mctg.chat.exchange import spellings

    if "max_completion_tokens" in fault.body and "max_tokens" in exchange.sent:
        return None if "max_tokens" in exchange.refused else "max_tokens"
    sampling = ["temperature", "top_p"]
    if exchange.sampling["temperature"] != 1:
        sampling.reverse()
    others = [name for name in exchange.sent if not re.match("max.*[Tt]okens|n$", name)]
    for name in ("seed", *sampling, "response_format", *others):
        named = re.search(rf"\b({'|'.join(map(re.escape, spellings(name)))})\b", fault.body, re.I)
        if named and exchange.has(name):
            return name
    return "response_format" if exchange.has("response_format") else None


def _was_cut(prompt: str, counted: int, known_window: int) -> bool:
    """Ollama drops the start of a prompt that outruns its window, and says nothing. It then counts
    fewer tokens than the prompt has words, or just as many as a window holds."""
    window = 1 << (counted - 1).bit_length()
    fills_window = window - counted <= 8 and tokens_in(prompt) > 1.05 * window
    fills_window |= abs(counted - known_window) <= 8
    return counted >= _SMALLEST_WINDOW and (fills_window or counted < 0.9 * len(prompt.split()))
