"""How the flags of a command override its config file."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from mctg.core.presets import Overrides, Preset, merge_overrides
from mctg.core.progress import log
from mctg.methods.recipe import Recipe


def config_options(
    config: Mapping[str, Any], methods: Sequence[str] | None, flags: Overrides
) -> dict[str, Any]:
    """The config's options, less those that `--method` and `-O` set aside.

    A method's own table outranks a bare name, so without this a config would outrank a flag.
    """
    options, flags = deepcopy(merge_overrides(config.get("options"))), merge_overrides(flags)
    both = Preset.over({}, options, flags)
    listed = config.get("methods", ())
    running = [Recipe.names(label, both) for label in methods or listed]
    in_use = {name for names in running for name in names}
    for label in listed:
        for name in Recipe.names(label, both):
            if name not in in_use and options.pop(name, None) is not None:
                log.warning(f"--method replaces the config's methods, so {name} is left out.")
    for names in running:
        general = flags
        for name in names:
            _remove(options.get(name), general)
            general = merge_overrides(general, flags.get(name))
    return options


def _remove(table: Any, keys: Mapping[str, Any]) -> None:
    for key in keys.keys() & table.keys() if isinstance(table, dict) else ():
        if isinstance(keys[key], Mapping):
            _remove(table[key], keys[key])
        else:
            del table[key]
