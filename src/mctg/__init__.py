"""Multi-aspect controllable text generation.

The names in `__all__` are the public surface; everything in a subpackage may change. They are
imported on first use, so that `import mctg` does not load torch.
"""

import importlib
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mctg.core.errors import MctgError
    from mctg.core.settings import MethodSettings
    from mctg.data.dataset import Dataset, load
    from mctg.lm.prefix import Prefix
    from mctg.methods.base import Method
    from mctg.methods.generator import Generator
    from mctg.methods.joint import JointMethod
    from mctg.protocols.split import Split
    from mctg.reporting.results import Results
    from mctg.scoring.contract import Scorer, ScorerSettings
    from mctg.scoring.judge import Judge
    from mctg.training.joint import JointSettings
    from mctg.workflows.benching import bench, demo
    from mctg.workflows.config import read_config
    from mctg.workflows.conformance import check_method
    from mctg.workflows.filling import fill
    from mctg.workflows.generating import generate, load_generator, train
    from mctg.workflows.inspecting import inspect
    from mctg.workflows.judging import judge, load_judge, score
    from mctg.workflows.listing import list_methods
    from mctg.workflows.rating import rate
    from mctg.workflows.rendering import report
    from mctg.workflows.reviewing import review
    from mctg.workflows.serving import serve
    from mctg.workflows.splitting import splits
    from mctg.workflows.tuning import tune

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
]

_HOMES = {
    "core.errors": ["MctgError"],
    "lm.prefix": ["Prefix"],
    "core.settings": ["MethodSettings"],
    "data.dataset": ["Dataset", "load"],
    "methods.base": ["Method"],
    "methods.generator": ["Generator"],
    "methods.joint": ["JointMethod"],
    "protocols.split": ["Split"],
    "reporting.results": ["Results"],
    "scoring.contract": ["Scorer", "ScorerSettings"],
    "scoring.judge": ["Judge"],
    "training.joint": ["JointSettings"],
    "workflows.benching": ["bench", "demo"],
    "workflows.config": ["read_config"],
    "workflows.conformance": ["check_method"],
    "workflows.filling": ["fill"],
    "workflows.generating": ["generate", "load_generator", "train"],
    "workflows.inspecting": ["inspect"],
    "workflows.judging": ["judge", "load_judge", "score"],
    "workflows.listing": ["list_methods"],
    "workflows.rating": ["rate"],
    "workflows.rendering": ["report"],
    "workflows.reviewing": ["review"],
    "workflows.serving": ["serve"],
    "workflows.splitting": ["splits"],
    "workflows.tuning": ["tune"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"mctg.{module}"), name)
    raise AttributeError(f"module 'mctg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
