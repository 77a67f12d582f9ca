"""Where each provider is, which variable holds its key, and how Pydantic AI speaks to it."""

import os
import pkgutil
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from mctg.core.errors import MctgError

if TYPE_CHECKING:
    from pydantic_ai.models import Model

_AZURE_VERSION = "2024-10-21"


@dataclass(frozen=True)
class Provider:
    key_variables: tuple[str, ...]
    url: str
    url_variable: str
    provider_class: str
    model_class: str = "openai:OpenAIChatModel"
    needs_key: bool = True

    @property
    def library_name(self) -> str:
        return self.provider_class.partition(":")[0]


PROVIDERS = {
    "openai": Provider(
        ("OPENAI_API_KEY",), "https://api.openai.com/v1", "OPENAI_BASE_URL", "openai:OpenAIProvider"
    ),
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY",),
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        "anthropic:AnthropicProvider",
        "anthropic:AnthropicModel",
    ),
    "gemini": Provider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        "google:GoogleProvider",
        "google:GoogleModel",
    ),
    "mistral": Provider(
        ("MISTRAL_API_KEY",),
        "https://api.mistral.ai",
        "MISTRAL_BASE_URL",
        "mistral:MistralProvider",
        "mistral:MistralModel",
    ),
    "azure": Provider(
        ("AZURE_OPENAI_API_KEY",), "", "AZURE_OPENAI_ENDPOINT", "azure:AzureProvider"
    ),
    "openrouter": Provider(
        ("OPENROUTER_API_KEY",),
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        "openrouter:OpenRouterProvider",
        "openrouter:OpenRouterModel",
    ),
    "ollama": Provider(
        ("OLLAMA_API_KEY",),
        "http://127.0.0.1:11434",
        "OLLAMA_BASE_URL",
        "ollama:OllamaProvider",
        "ollama:OllamaModel",
        needs_key=False,
    ),
}
_COMPATIBLE = Provider(("OPENAI_API_KEY",), "", "", "openai:OpenAIProvider", needs_key=False)
_COMPATIBLE_AZURE = Provider(
    ("AZURE_OPENAI_API_KEY", "OPENAI_API_KEY"), "", "", "azure:AzureProvider", needs_key=False
)


def names_provider(model: str) -> bool:
    provider, _, name = model.partition("/")
    return provider in PROVIDERS and bool(name)


def check_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("endpoint must be a URL such as http://localhost:8000/v1")
    if (
        parts.username
        or parts.password
        or dict(parse_qsl(parts.query, True)).keys() - {"api-version"}
    ):
        raise ValueError(
            "settings are stored, so put the key in OPENAI_API_KEY or its provider's variable, "
            "not in the URL"
        )


@dataclass(frozen=True)
class Server:
    """A model at an address. The key is read from the environment, and is kept nowhere."""

    provider: Provider
    url: str
    model: str

    @classmethod
    def of(cls, model: str, endpoint: str, endpoint_model: str) -> "Server":
        if not model:
            if "api-version=" not in endpoint:
                return cls(_COMPATIBLE, endpoint, endpoint_model)
            deployment = re.search(r"/deployments/([^/?]+)", endpoint)
            return cls(_COMPATIBLE_AZURE, endpoint, deployment[1] if deployment else endpoint_model)
        name, _, model = model.partition("/")
        kind = PROVIDERS[name]
        return cls(kind, endpoint or os.environ.get(kind.url_variable) or kind.url, model)

    @property
    def is_compatible(self) -> bool:
        """Whether all that is known of it is that it speaks OpenAI's protocol."""
        return self.provider is _COMPATIBLE

    @property
    def key(self) -> str:
        return next(filter(None, map(os.environ.get, self.provider.key_variables)), "").strip()

    def check(self) -> None:
        kind = self.provider
        if not self.url:
            raise MctgError(f"Put the address of your resource in {kind.url_variable}.")
        if kind.needs_key and not self.key and self.url == kind.url:
            raise MctgError(f"{self.model} needs a key. Put it in {kind.key_variables[0]}.")

    def without_key(self, text: str) -> str:
        """A placeholder for a local server, such as `x` or `none`, is too short to be a secret."""
        return text.replace(self.key, "[key]") if len(self.key) > 7 else text

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        """Of one request, in US dollars, from the list that genai-prices ships."""
        from genai_prices import Usage, calc_price

        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        try:
            if self.is_compatible:
                return float(calc_price(usage, self.model, provider_api_url=self.url).total_price)
            name = self.provider.library_name
            return float(calc_price(usage, self.model, provider_id=name).total_price)
        except LookupError:
            return None

    def connect(self, http_client: Any) -> "Model":
        kind = self.provider
        provider = pkgutil.resolve_name(f"pydantic_ai.providers.{kind.provider_class}")
        model = pkgutil.resolve_name(f"pydantic_ai.models.{kind.model_class}")
        # Local servers take any key, but the libraries insist on one.
        reached = provider(api_key=self.key or "none", http_client=http_client, **self._address())
        connected: Model = model(self.model, provider=reached)
        return connected

    def _address(self) -> dict[str, str]:
        """People paste the address of a request as often as the base that a library wants."""
        url, _, query = self.url.partition("?")
        url = url.rstrip("/").removesuffix("/chat/completions")
        match self.provider.library_name:
            case "azure" if url.endswith("/v1"):
                return {"azure_endpoint": url}
            case "azure":
                version = dict(parse_qsl(query)).get("api-version")
                version = version or os.environ.get("OPENAI_API_VERSION") or _AZURE_VERSION
                return {"azure_endpoint": url.partition("/openai")[0], "api_version": version}
            case "anthropic" | "google" | "mistral":
                return {"base_url": re.sub(r"/v1(beta)?$", "", url)}
            case "ollama":
                return {"base_url": f"{url.removesuffix('/v1')}/v1"}
        return {"base_url": url}
