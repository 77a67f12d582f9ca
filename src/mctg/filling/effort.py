"""How much the default local writer trains, for a table of some size."""

import math

from mctg.core.config import Config
from mctg.methods.fluent import FluentSettings

_LEAST_UPDATES = 50
# A token's states take 1.6 MB until the backward pass, so a batch of long texts goes in pieces.
_LEAN = {"sampled_softmax": True, "micro_batch": 4, "pass_tokens": 384}
_LENGTH_OF_TRAINING = {"epochs", "max_updates", "batch_size"}


def sized_to(config: Config, rows: int) -> Config:
    """With `fluent`'s defaults for so many rows, unless the user has said how long to train.

    The checks are not shortened in the same way, because fewer of the rows then make sense.
    """
    said = _LENGTH_OF_TRAINING & config.given("fluent", "meta-fluent").keys()
    return config.with_defaults({"fluent": _LEAN | ({} if said else _shortened(rows))})


def _shortened(rows: int) -> dict[str, float]:
    """Further epochs fit the seen cells better and the holes worse, so one will do if it has
    enough updates. Fewer updates are each made larger."""
    usual = FluentSettings()
    epoch = math.ceil(rows / usual.batch_size)
    most = min(usual.epochs * epoch, usual.max_updates)
    updates = min(most, max(epoch, _LEAST_UPDATES))
    rate = round(usual.learning_rate * math.sqrt(most / updates), 5)
    no_epoch_to_choose = {"validation": 0.0} if updates < 2 * epoch else {}
    return {"max_updates": updates, "learning_rate": rate, **no_epoch_to_choose}
