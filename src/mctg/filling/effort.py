"""How much the local writer and its checks train, for a table of some size."""

import math

from mctg.core.config import Config
from mctg.methods.fluent import FluentSettings

# With fewer, a classifier has not learnt to tell the aspects apart. It turns down nearly every text
# of a cell in which they disagree.
LEAST_CLASSIFIER_UPDATES = 200
_LEAST_CLASSIFIER_BATCH = 8
_LEAST_ADAPTER_UPDATES = 50
_MOST_POSITIONS = 16_000
# A token's states take 1.6 MB until the backward pass, so a batch of long texts goes in pieces.
_LEAN_ADAPTER = {"fluent.sampled_softmax": True, "fluent.micro_batch": 4, "fluent.pass_tokens": 512}
_LENGTH_OF_TRAINING = {"epochs", "max_updates", "batch_size"}


def sized_to(config: Config, rows: int) -> Config:
    """With defaults for so many rows, wherever the user has not said how long to train."""
    preset = config.without(["natural"]).section("natural")
    positions = min(_MOST_POSITIONS, preset.get("max_positions", math.inf))
    defaults = {**_LEAN_ADAPTER, "natural.max_positions": positions}
    if not _LENGTH_OF_TRAINING & config.given("fluent", "meta-fluent").keys():
        defaults |= _adapter(FluentSettings(), rows)
    if not _LENGTH_OF_TRAINING & Config.of(config.overrides).section("judge").keys():
        # Smaller batches give a small table its updates for less than more epochs would cost.
        size = max(_LEAST_CLASSIFIER_BATCH, config.judge.epochs * rows // LEAST_CLASSIFIER_UPDATES)
        defaults["judge.batch_size"] = min(size, config.judge.batch_size)
    return config.with_defaults(defaults)


def _adapter(usual: FluentSettings, rows: int) -> dict[str, object]:
    """Further epochs fit the seen cells better and the holes worse, so one will do if it has
    enough updates. Fewer updates are each made larger."""
    epoch = math.ceil(rows / usual.batch_size)
    most = min(usual.epochs * epoch, usual.max_updates)
    updates = min(most, max(epoch, _LEAST_ADAPTER_UPDATES))
    rate = round(usual.learning_rate * math.sqrt(most / updates), 5)
    no_epoch_to_choose = {"fluent.validation": 0.0} if updates < 2 * epoch else {}
    return {"fluent.max_updates": updates, "fluent.learning_rate": rate, **no_epoch_to_choose}
