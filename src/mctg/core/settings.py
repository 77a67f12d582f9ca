"""Typed settings. Their values come from a preset, and then from the user."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mctg.core.errors import MctgError, unknown


class Settings(BaseModel):
    """Frozen values that refuse unknown names."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Validate `values`; an error names `owner` and the setting at fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                raise unknown(f"{owner} setting", name, cls.model_fields) from error
            if problem["type"] == "missing":
                raise MctgError(f"{owner}.{name} has no value. Give it one.") from error
            reason = problem["msg"].removeprefix("Value error, ")
            where = f"{owner}.{name} = {problem['input']!r}" if name else f"for {owner}"
            raise MctgError(f"Bad setting {where}: {reason}.") from error

    @classmethod
    def plug_in_fields(cls) -> set[str]:
        """The settings that a plug-in has added or declared anew, and so gives its own meaning."""
        ours = [
            k for k in cls.__mro__ if issubclass(k, Settings) and k.__module__.startswith("mctg.")
        ]
        return {name for name in cls.model_fields if not any(cls.inherits(name, k) for k in ours)}

    @classmethod
    def inherits(cls, name: str, base: type["Settings"]) -> bool:
        """Whether a setting has the meaning that it has in `base`, as its description tells."""
        fields = [kind.model_fields.get(name) for kind in (cls, base)]
        return None not in fields and len({field and field.description for field in fields}) == 1


class MethodSettings(Settings):
    """What every method has."""

    backbone: str = Field("distilbert/distilgpt2", description="hub id or folder")
    max_tokens: int = Field(64, ge=1, description="training texts are cut here")
    end_token: bool = Field(True, description="teach uncut texts to end")
    frozen_dtype: Literal["float32", "bfloat16", "float16"] = Field(
        "float32", description="how the backbone's frozen weights are held"
    )
    lora_rank: int = Field(0, ge=0, description="tune a LoRA adapter of this rank; 0 is off")
    lora_alpha: float = Field(32.0, gt=0, description="the adapter is scaled by alpha / rank")
    best_of: int = Field(1, ge=1, description="the most drafts of a text; a filter picks one")

    def with_files_read(self) -> Self:
        """With the content of each file that the user names in a setting, in place of its path."""
        return self


class FrozenSettings(MethodSettings):
    """For a method that never tunes the backbone, so that LoRA's settings do not reach it."""

    lora_rank: ClassVar[int] = 0  # type: ignore[misc]
    lora_alpha: ClassVar[float] = 0  # type: ignore[misc]


class LoopSettings(Settings):
    """What the training loop reads."""

    learning_rate: float = Field(1e-3, gt=0, description="peak rate of AdamW")
    epochs: int = Field(1, ge=1, description="passes over the text")
    max_updates: int = Field(0, ge=0, description="cap on updates; 0 is none")
    batch_size: int = Field(16, ge=1, description="texts an update")
    warmup: float = Field(0.1, ge=0, lt=1, description="share of updates with a rising rate")
    weight_decay: float = Field(0.01, ge=0, description="not on biases or norm gains")
    clip: float = Field(1.0, gt=0, description="largest gradient norm")
    validation: float = Field(0.05, ge=0, le=0.5, description="share of rows kept out")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto is bfloat16 where the hardware has it"
    )


class JudgeSettings(LoopSettings):
    """How a judge is trained. `validation` is the share on which its accuracy is measured."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    max_tokens: int = Field(64, ge=1)
    validation: float = Field(0.15, gt=0, le=0.5)
    frozen_share: float = Field(0.0, ge=0, lt=1, description="of the layers, from the lowest on")


class GenerationSettings(Settings):
    """How texts are sampled, and how many a benchmark asks for."""

    max_tokens: int = Field(64, ge=1, description="counting the opening")
    stop_at_end: bool = True
    top_k: int = Field(200, ge=1)
    top_p: float = Field(1.0, gt=0, le=1)
    temperature: float = Field(1.0, gt=0)
    repetition_penalty: float = Field(1.0, ge=1)
    no_repeat_ngram: int = Field(0, ge=0, description="no n-gram of this size twice; 0 is off")
    precision: Literal["float32", "bfloat16", "int8"] = "float32"
    openings: tuple[str, ...] = Field(("",), min_length=1)
    samples: int = Field(1, ge=1, description="least texts for a combination and opening")
    texts_per_side: int = Field(400, ge=0, description="least texts for a side of a split")


FOR_BENCH = ("openings", "samples")
"""The settings of generation that say what a benchmark asks for, and not how it is written."""


class PerplexitySettings(Settings):
    model: str = "openai-community/gpt2"
    shown: Literal["perplexity", "corpus_perplexity"] = "corpus_perplexity"
