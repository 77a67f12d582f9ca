"""Options that several commands share."""

import dataclasses
import functools
import inspect
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

import mctg
from mctg.core.config import PRESETS
from mctg.core.errors import MctgError

Data = Annotated[
    str, Argument(help="A table file, a folder or zip in the paper's layout, or a data set's name.")
]
SuiteName = Annotated[
    str | None, Option(help="A fixed benchmark with stored baselines: core, or a file.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
PRESET_NAMES = f"One of {', '.join(PRESETS)}"
PresetName = Annotated[str, Option("--preset", help=f"{PRESET_NAMES}.")]
DefaultedPreset = Annotated[
    str | None, Option("--preset", help=f"{PRESET_NAMES}; fluent's default is modern.")
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the --out file if it exists.")]
Trust = Annotated[
    bool, Option("--trust", help="Let someone else's generator run its plug-in or call its server.")
]
MaxRequests = Annotated[int | None, Option(help="The most requests to chat models, in all.")]
MaxTotalTokens = Annotated[
    int | None, Option(help="The most tokens of prompts and replies at chat models, in all.")
]
Baseline = Annotated[
    str | None,
    Option(metavar="METHOD", help="Compare every row with this one, and mark the tables."),
]
Host = Annotated[str, Option(help="Beyond this machine, the address holds a token.")]
Options = Annotated[
    list[str] | None,
    Option(
        "--option",
        "-O",
        metavar="NAME=VALUE",
        help="A setting: epochs=2, ctrl.epochs=2, generation.top_k=50.",
    ),
]


def _in(panel: str, help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


def pairs(entries: Iterable[str] | None, flag: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries or ():
        name, equals, value = entry.partition("=")
        if not equals or not name:
            raise MctgError(f"Cannot read {flag} {entry!r}. Write it as in {flag} {example}.")
        if found.setdefault(name, value) != value:
            raise MctgError(f"{flag} gives {name} twice. Keep one of them.")
    return found


def parse_options(entries: Iterable[str] | None) -> dict[str, Any]:
    """Lists and tables are read as TOML. Each setting converts any other value to its own type."""
    options: dict[str, Any] = pairs(entries, "--option", "epochs=2")
    for name, value in options.items():
        if value.startswith(("[", "{")):
            try:
                options[name] = tomllib.loads(f"value = {value}")["value"]
            except ValueError as error:
                raise MctgError(
                    f'Cannot read {name}={value}. Write a list as ["a", "b"].'
                ) from error
    return options


@dataclass(frozen=True)
class FileFlags:
    sheet: Annotated[str | None, _in("Data", "A workbook's sheet, or a data set's split.")] = None
    encoding: Annotated[str | None, _in("Data", "A text file's encoding.")] = None
    delimiter: Annotated[str | None, _in("Data", "A text file's separator.")] = None
    header: Annotated[int | None, _in("Data", "The header's row, or 0 if there is none.")] = None


@dataclass(frozen=True)
class DataFlags(FileFlags):
    text: Annotated[list[str] | None, _in("Data", "A column of text. Repeatable.")] = None
    aspect: Annotated[list[str] | None, _in("Data", "A column of labels. Repeatable.")] = None
    group: Annotated[str | None, _in("Data", "A column whose rows must stay together.")] = None
    describe: Annotated[
        list[str] | None, _in("Data", "Words for a label: topic=opener:hotels.")
    ] = None
    missing: Annotated[
        list[str] | None, _in("Data", "A word for a missing value, such as NA. Repeatable.")
    ] = None

    def load(self, data: str) -> "mctg.Dataset":
        return mctg.load(data, **self.arguments())

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `mctg.load`."""
        described: dict[str, dict[str, str]] = {}
        for entry in self.describe or ():
            aspect, _, rest = entry.partition("=")
            attribute, colon, words = rest.partition(":")
            if not colon:
                raise MctgError(f"Cannot read --describe {entry!r}. Write ASPECT=ATTRIBUTE:WORDS.")
            described.setdefault(aspect, {})[attribute] = words
        arguments = dataclasses.asdict(self)
        del arguments["aspect"]
        text = self.text[0] if self.text and len(self.text) == 1 else self.text or None
        return arguments | {"text": text, "aspects": self.aspect or (), "describe": described}


@dataclass(frozen=True)
class SplitFlags:
    k: Annotated[int | None, _in("Splits", "Unseen combinations of Hold-Out (1).", "--k", "-k")] = (
        None
    )
    alpha: Annotated[float | None, _in("Splits", "The divergence's exponent (0.1).")] = None
    divergence: Annotated[str | None, _in("Splits", "max, min, random, or a target number.")] = None
    min_seen: Annotated[int | None, _in("Splits", "Least seen combinations an attribute (1).")] = (
        None
    )
    split_seed: Annotated[int | None, _in("Splits", "The seed that picks among splits (0).")] = None
    fresh_splits: Annotated[
        bool, _in("Splits", "Ignore the data's unseen.jsonl.", "--fresh-splits")
    ] = False

    def given(self) -> dict[str, Any]:
        return {
            k: v for k, v in dataclasses.asdict(self).items() if v is not None and v is not False
        }


@dataclass(frozen=True)
class SettingFlags:
    backbone: Annotated[str | None, _in("Settings", "A causal model: hub id or folder.")] = None
    model: Annotated[
        str | None, _in("Settings", "A chat model that writes.", metavar="PROVIDER/NAME")
    ] = None
    judge_model: Annotated[
        str | None, _in("Settings", "The encoder that a classifier starts from.")
    ] = None
    perplexity_model: Annotated[
        str | None, _in("Settings", "The model that scores perplexity.")
    ] = None
    option: Options = None

    def overrides(self) -> dict[str, Any]:
        named = {
            "backbone": self.backbone,
            "model": self.model,
            "judge.model": self.judge_model,
            "perplexity.model": self.perplexity_model,
        }
        return {k: v for k, v in named.items() if v} | parse_options(self.option)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass above as one keyword parameter, its fields being options."""
    groups: dict[str, Any] = {}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            fields = inspect.signature(groups[name]).parameters.values()
            parameters += [field.replace(kind=field.KEYWORD_ONLY) for field in fields]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        command(**values)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
