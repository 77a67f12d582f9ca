"""A typed JSON file that is kept beside another file, and named after it."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from mctg.core.errors import MctgError
from mctg.core.storage import FORMAT_VERSION, DamagedFileError, PathLike, write_text


class Sidecar(BaseModel):
    """Stored as `FILE.KIND.json`. Every method takes FILE, not the sidecar's own path."""

    model_config = ConfigDict(frozen=True)
    KIND: ClassVar[str]

    @classmethod
    def path(cls, file: PathLike) -> Path:
        return Path(file).with_name(f"{Path(file).name}.{cls.KIND}.json")

    def write(self, file: PathLike) -> None:
        content = {"format_version": FORMAT_VERSION, "kind": self.KIND}
        content |= self.model_dump(mode="json")
        write_text(self.path(file), json.dumps(content, indent=1, ensure_ascii=False) + "\n")

    @classmethod
    def read(cls, file: PathLike) -> Self | None:
        """What is stored beside `file`, or None if nothing is."""
        path = cls.path(file)
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise MctgError(
                    f"{path} has format version {version}, newer than this mctg reads "
                    f"({FORMAT_VERSION}). Upgrade mctg."
                )
            return cls.model_validate(content)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(path) from error
