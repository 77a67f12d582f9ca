from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import Json, Options, PresetName, parse_options
from mctg.cli.output import print_json, print_table, say
from mctg.core.errors import MctgError
from mctg.reporting.table import Table


def command(
    name: Annotated[str | None, Argument(help="Explain this method's settings.")] = None,
    *,
    check: Annotated[bool, Option("--check", help="Hold it to the method contract.")] = False,
    preset: PresetName = "small",
    option: Options = None,
    as_json: Json = False,
) -> None:
    """List the methods and their settings."""
    if check and not name:
        raise MctgError("Name the method to check, as in: mctg methods file.py:Class --check")
    listed = mctg.list_methods(preset, name=name)
    checked = mctg.check_method(name, parse_options(option)) if check and name else []
    if as_json:
        print_json({"methods": listed, "checked": checked})
    elif checked:
        say("\n".join(f"{what}: meets the contract" for what in checked))
    elif name:
        [method] = listed
        rows = [[k, str(v), method["descriptions"][k]] for k, v in method["settings"].items()]
        print_table(Table(method["summary"], ["Setting", preset, "Meaning"], rows, 3))
    else:
        for method in listed:
            say(f"{method['name']:<24} {method['summary']}")
        say("\n`mctg methods NAME` shows a method's settings; --option NAME=VALUE changes one.")
