"""The settings that name a chat model and shape its requests."""

import json
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from mctg.chat.providers import PROVIDERS, Server, check_url, names_provider
from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.settings import Settings
from mctg.data.personal import identifiers

SAMPLING = {"max_tokens", "temperature", "top_p"}
"""The settings of generation that reach a chat model."""
PACE = ("timeout", "retries", "concurrency")
"""The settings that change no answer."""


class ChatSettings(Settings):
    model: str = Field("", description="a chat model, as PROVIDER/NAME")
    endpoint: str = Field("", description="base URL of a server, by default OpenAI-compatible")
    endpoint_model: str = Field("", description="the model to ask there")
    parameters: dict[str, Any] = Field({}, description="fields to add to each request")
    omit: tuple[str, ...] = Field((), description="fields to leave out of each request")
    mask: bool = Field(True, description="send invented e-mail addresses and long numbers")
    timeout: float = Field(60, gt=0, description="seconds a request")
    retries: int = Field(5, ge=0, description="further tries, with back-off")
    concurrency: int = Field(16, ge=1, description="the most requests in flight")

    @field_validator("parameters")
    @classmethod
    def _typed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: _from_command_line(value) for name, value in given.items()}

    @field_validator("omit", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if self.model and not names_provider(self.model):
            raise ValueError(
                f"write the model {self.model} as PROVIDER/NAME, with one of "
                f"{', '.join(PROVIDERS)}. Name any other server with endpoint and endpoint_model, "
                "and a model to load on this machine with --backbone"
            )
        if self.model and self.endpoint_model:
            raise ValueError("give either model or endpoint_model")
        if not self.model and bool(self.endpoint) != bool(self.endpoint_model):
            raise ValueError("give both endpoint and endpoint_model, or neither")
        if self.endpoint:
            check_url(self.endpoint)
        elif not self.model and (self.parameters or self.omit):
            raise ValueError("parameters and omit are for a chat model, and none is named")
        return self

    @property
    def remote(self) -> bool:
        return bool(self.model or self.endpoint)

    def check_labels(self, grid: Grid) -> None:
        """A label must come back as it was sent, so it cannot be masked as a text is."""
        for aspect, name in grid.attributes() if self.remote and self.mask else ():
            if any(identifiers(name)):
                raise MctgError(
                    f"The label {name!r} of {aspect} has an e-mail address or a long number, and "
                    "labels are sent to the model as they are. Name just the label columns with "
                    "--aspect, or rename the label. To send all such details, set mask to false."
                )

    def server(self) -> Server:
        return Server.of(self.model, self.endpoint, self.endpoint_model)


def _from_command_line(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _from_command_line(inner) for name, inner in value.items()}
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value
