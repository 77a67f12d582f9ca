"""Agreement on categories: the raw share, and a coefficient that is 0 at chance and 1 at best."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Agreement:
    """`corrected` is None where every answer is the same, since chance then explains it all."""

    share: float
    corrected: float | None


def krippendorff(units: Iterable[Sequence[str]]) -> Agreement | None:
    """Krippendorff's alpha for nominal answers, given each text's answers from any raters.

    alpha = (p_o - p_e) / (1 - p_e). p_o is the chance that an answer equals another answer to the
    same text, and p_e that it equals another answer to any text. A lone answer is left out.
    """
    paired = [unit for unit in units if len(unit) > 1]
    if not paired:
        return None
    observed = fmean([_equal_pairs(unit) for unit in paired], [len(unit) for unit in paired])
    expected = _equal_pairs([answer for unit in paired for answer in unit])
    return Agreement(observed, (observed - expected) / (1 - expected) if expected < 1 else None)


def cohen(pairs: Sequence[tuple[str, str]]) -> Agreement | None:
    """Cohen's kappa between two raters, given both answers to each text."""
    if not pairs:
        return None
    from sklearn.metrics import cohen_kappa_score  # It is slow to import, and seldom needed.

    share = fmean(one == other for one, other in pairs)
    varied = len({answer for pair in pairs for answer in pair}) > 1
    return Agreement(share, float(cohen_kappa_score(*zip(*pairs))) if varied else None)


def _equal_pairs(answers: Sequence[str]) -> float:
    equal = sum(count * (count - 1) for count in Counter(answers).values())
    return equal / (len(answers) * (len(answers) - 1))
