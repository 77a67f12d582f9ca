"""Find and load pretrained models, and read and write our own weights."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError
from torch import Tensor

from mctg.core.errors import MctgError
from mctg.core.hashing import digest_files
from mctg.core.storage import DamagedFileError, atomic
from mctg.lm.kernels import hold_in, use_fast_kernels

WEIGHTS = "weights.safetensors"
_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".txt", ".jinja")

Pins = Mapping[str, str] | None
"""The revision to use for each hub model, by name."""


@dataclass(frozen=True)
class ModelRef:
    """A pretrained model, pinned: by commit on the hub, by its files' digest in a folder."""

    name: str
    revision: str

    @classmethod
    def resolve(cls, name: str, pins: Pins = None) -> "ModelRef":
        """A hub model is taken at its revision in `pins`, or else at its latest."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            if not (folder / "config.json").is_file():
                raise MctgError(f"{name} is not a model folder: it has no config.json.")
            files = [path for path in folder.iterdir() if path.suffix in _MODEL_FILES]
            return cls(str(folder.resolve()), digest_files(files))
        if pins and name in pins:
            return cls(name, pins[name])
        with hub_errors(name):
            return cls(name, Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name)

    @property
    def on_hub(self) -> bool:
        return not Path(self.name).is_absolute()

    def load(self, auto_class: Any, **options: Any) -> Any:
        """`auto_class.from_pretrained`, at this revision."""
        if self.on_hub:
            options["revision"] = self.revision
        with hub_errors(self.name), quiet_transformers():
            # Left unset, transformers would offer to run code that a model's config names.
            return auto_class.from_pretrained(self.name, trust_remote_code=False, **options)

    def load_model(
        self, auto_class: Any, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Any:
        """The model, held in `dtype`. Transformers would leave a missing weight random."""
        # A large checkpoint comes in half precision, and must not pass through float32 whole.
        read_as = dtype if dtype == torch.float32 else "auto"
        model, report = self.load(auto_class, dtype=read_as, output_loading_info=True)
        missing = sorted(key for key in report["missing_keys"] if "pooler" not in key)
        if missing:
            raise MctgError(
                f"{self.name} lacks the weight {missing[0]}, so it is not a whole model of the "
                "kind needed here. Name another."
            )
        use_fast_kernels(model)
        if dtype != torch.float32:
            hold_in(model, dtype)
        return model.to(device)

    def check_unchanged(self) -> None:
        if not self.on_hub and ModelRef.resolve(self.name) != self:
            raise MctgError(
                f"The model in {self.name} has changed since training. Restore it, or train again."
            )


@contextmanager
def hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, safetensors.SafetensorError, HfHubHTTPError) as error:
        # Transformers raises an error of its own, with the hub's as the cause.
        if any(isinstance(e, GatedRepoError) for e in (error, error.__cause__)):
            raise MctgError(
                f"{name} is a gated model. Ask for access at https://huggingface.co/{name}, then "
                "log in with `hf auth login`, or put your token in HF_TOKEN."
            ) from error
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise MctgError(
            f"Cannot load {name!r} ({reason}). Give a folder, or a Hugging Face hub id that this "
            "machine can reach."
        ) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    logging = transformers.utils.logging
    level, hook = logging.get_verbosity(), logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def _no_bar(factory: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return factory(*args, **{**options, "disable": True})


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with atomic(path) as scratch:
        try:
            safetensors.torch.save_file(
                {k: v.cpu().contiguous() for k, v in tensors.items()}, scratch
            )
        except safetensors.SafetensorError as error:
            raise OSError(errno.EIO, str(error), str(path)) from error


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Copies, since Windows cannot replace or delete a file that a tensor still maps."""
    try:
        return {name: mapped.clone() for name, mapped in safetensors.torch.load_file(path).items()}
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise DamagedFileError(path) from error
