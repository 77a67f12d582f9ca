"""Where models run, and in what precision."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from mctg.core.errors import MctgError
from mctg.core.progress import log


def available_devices() -> list[str]:
    """The best kind that this machine has (CUDA, then MPS, then CPU), one name a device."""
    if torch.cuda.is_available():
        return [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    return ["mps" if torch.backends.mps.is_available() else "cpu"]


def pick_device(name: str = "auto") -> torch.device:
    found = available_devices()
    if name == "auto":
        return torch.device(found[0])
    if name not in ("cpu", *found, found[0].partition(":")[0]):
        choices = ", ".join(dict.fromkeys(["auto", *found, "cpu"]))
        raise MctgError(f"This machine has no device {name!r}. Choose from: {choices}.")
    return torch.device(name)


def describe_machine(name: str) -> str:
    device = pick_device(name)
    if device.type == "cuda":
        return str(torch.cuda.get_device_name(device))
    return f"{device.type}, {platform.machine()}, {torch.get_num_threads()} thread(s)"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has the instructions; emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    return device.type == "cpu" and bool(native())


@cache
def warn_if_emulated(device: torch.device, setting: str, precision: str) -> None:
    """Say, once, that the hardware will make a half precision slower than float32."""
    native = {"bfloat16": has_bfloat16(device), "float16": device.type != "cpu"}
    if not native.get(precision, True):
        log.warning(
            f"{setting}={precision} may be several times slower than float32 on this "
            f"{device.type.upper()}, which has no fast instructions for it."
        )


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Matrix products in `precision`. Weights and optimiser states stay in float32."""
    warn_if_emulated(device, "precision", precision)
    reduced = precision == "bfloat16" or (precision == "auto" and has_bfloat16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled=reduced)


def free_memory(device: torch.device) -> int | None:
    """The bytes that new tensors can take on a CUDA device; None on any other."""
    if device.type != "cuda":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def is_out_of_memory(error: BaseException) -> bool:
    """MPS has no exception of its own for it."""
    return isinstance(error, torch.OutOfMemoryError) or "backend out of memory" in str(error)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and give the caller's random state back afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        # Seeding every kind of device takes milliseconds, even where there is none.
        (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)
        yield
