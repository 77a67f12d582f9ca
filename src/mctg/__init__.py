"""Multi-aspect controllable text generation.

The names in `__all__` are the public surface; everything in a subpackage may change. They are
imported on first use, so that `import mctg` does not load torch.
"""

import importlib
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mctg.benchmark.api import bench, demo
    from mctg.benchmark.config_file import read_config
    from mctg.benchmark.conformance import check_method
    from mctg.benchmark.sharing import report, verify
    from mctg.benchmark.tuning import tune
    from mctg.core.errors import MctgError
    from mctg.core.settings import MethodSettings
    from mctg.data.dataset import Dataset, load
    from mctg.data.named.catalogue import list_data
    from mctg.filling.api import fill
    from mctg.filling.review.api import review
    from mctg.lm.prefix import Prefix
    from mctg.methods.api import generate, list_methods, load_generator, train
    from mctg.methods.contract import Method
    from mctg.methods.generator import Generator
    from mctg.methods.joint import JointMethod
    from mctg.playground.api import serve
    from mctg.protocols.api import inspect, splits
    from mctg.protocols.split import Split
    from mctg.reporting.rating import rate
    from mctg.reporting.results import Results
    from mctg.scoring.api import judge, load_judge, score
    from mctg.scoring.contract import Scorer, ScorerSettings
    from mctg.scoring.judge import Judge
    from mctg.training.examples import JointSettings

__version__ = version("mctg")
__all__ = [
    "Dataset",
    "Generator",
    "JointMethod",
    "JointSettings",
    "Judge",
    "MctgError",
    "Method",
    "MethodSettings",
    "Prefix",
    "Results",
    "Scorer",
    "ScorerSettings",
    "Split",
    "bench",
    "check_method",
    "demo",
    "fill",
    "generate",
    "inspect",
    "judge",
    "list_data",
    "list_methods",
    "load",
    "load_generator",
    "load_judge",
    "rate",
    "read_config",
    "report",
    "review",
    "score",
    "serve",
    "splits",
    "train",
    "tune",
    "verify",
]

_HOMES = {
    "benchmark.api": ["bench", "demo"],
    "benchmark.config_file": ["read_config"],
    "benchmark.conformance": ["check_method"],
    "benchmark.sharing": ["report", "verify"],
    "benchmark.tuning": ["tune"],
    "core.errors": ["MctgError"],
    "core.settings": ["MethodSettings"],
    "data.dataset": ["Dataset", "load"],
    "data.named.catalogue": ["list_data"],
    "filling.api": ["fill"],
    "filling.review.api": ["review"],
    "lm.prefix": ["Prefix"],
    "methods.api": ["generate", "list_methods", "load_generator", "train"],
    "methods.contract": ["Method"],
    "methods.generator": ["Generator"],
    "methods.joint": ["JointMethod"],
    "playground.api": ["serve"],
    "protocols.api": ["inspect", "splits"],
    "protocols.split": ["Split"],
    "reporting.rating": ["rate"],
    "reporting.results": ["Results"],
    "scoring.api": ["judge", "load_judge", "score"],
    "scoring.contract": ["Scorer", "ScorerSettings"],
    "scoring.judge": ["Judge"],
    "training.examples": ["JointSettings"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"mctg.{module}"), name)
    raise AttributeError(f"module 'mctg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
