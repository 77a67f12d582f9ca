"""Which settings count towards the name of a job.

A setting at its default is left out, so adding a setting orphans no stored job. The first release
named jobs after every setting that it had, so those settings always count. So do a plug-in's own.
"""

import inspect
from typing import Any

from mctg.core.settings import Settings

# This table describes the first release. Never add to it.
_FIRST_RELEASE = {
    "GenerationSettings": (
        "max_tokens stop_at_end top_k top_p temperature repetition_penalty no_repeat_ngram "
        "precision openings samples texts_per_side"
    ),
    "LoopSettings": (
        "learning_rate epochs max_updates batch_size warmup weight_decay clip validation precision"
    ),
    "JudgeSettings": "model max_tokens",
    "MethodSettings": "backbone max_tokens end_token",
    "JointSettings": "micro_batch dropout",
    "MetaSettings": "meta_weight look_ahead second_order group_size clip_meta_gradient",
    "ComposeSettings": (
        "max_positions adapter_width rank head_dropout sparsity balance use_names strength "
        "strengths memory plausible ramp pacing best_of confidence"
    ),
    "ContrastSettings": "contrast_weight rivals published_rivals",
    "ContrastivePrefixSettings": "prefix_length table_width",
    "DcgSettings": "attribute_length shared_length",
    "CatPromptSettings": "prompt_length in_place",
    "AutoencoderSettings": "encoder latent_width prefix_length latent_dropout",
    "DisLensSettings": "neighbours candidates iterations points",
    "PriorSettings": (
        "flow_blocks flow_width flow_learning_rate flow_epochs flow_max_updates flow_batch_size "
        "spread refine"
    ),
    "FudgeSettings": "width layers predictor_dropout own_embeddings candidates strength",
    "PplmSettings": "iterations step_size gamma kl_weight fusion",
    "InContextSettings": "shots endpoint endpoint_model timeout retries",
}


def naming_values(settings: Settings) -> dict[str, Any]:
    """The values of the settings that count."""
    always = declared_by_plug_in(settings)
    for kind in type(settings).__mro__:
        if _is_ours(kind):
            always.update(_FIRST_RELEASE.get(kind.__name__, "").split())
    changed = settings.model_dump(exclude_defaults=True)
    return settings.model_dump(mode="json", include=always | changed.keys())


def declared_by_plug_in(settings: Settings) -> set[str]:
    kinds = [kind for kind in type(settings).__mro__ if not _is_ours(kind)]
    return {name for kind in kinds for name in inspect.get_annotations(kind)}


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("mctg.")
