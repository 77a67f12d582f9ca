"""Files from their public source or a mirror of it, checked and kept in the cache."""

import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.core.storage import CACHE, cache_folder

MIRROR = "MCTG_DATA_MIRROR"
GITHUB = "https://raw.githubusercontent.com/"
DRIVE = "https://drive.google.com/uc?id="


@dataclass(frozen=True)
class RemoteFile:
    place: str
    """Its path in a mirror, and by default under GITHUB."""
    sha256: str | None
    url: str = ""

    def fetch(self) -> Path:
        import pooch

        mirror, cached = os.environ.get(MIRROR), cache_folder() / "sources" / self.place
        source = f"{mirror.rstrip('/')}/{self.place}" if mirror else self.url or GITHUB + self.place
        pooch.get_logger().setLevel(logging.ERROR)
        try:
            pooch.retrieve(source, self.sha256, cached.name, cached.parent, downloader=_download)
        except OSError as error:
            fix = (
                f"Check that {MIRROR} has that file"
                if mirror
                else f"Try again or, if this machine is offline, set {MIRROR} to a folder or URL "
                f"that has {self.place}"
            )
            reason = " ".join(str(error).split()).rstrip(".")
            raise MctgError(
                f"Cannot fetch {source} into {cache_folder()}: {reason}. {fix}. {CACHE} names "
                "another cache."
            ) from error
        except ValueError as error:
            raise MctgError(
                f"{source} does not have its pinned checksum, so it has been changed or cut short, "
                f"and is not used. Try again, or set {MIRROR} to a mirror with the original."
            ) from error
        return cached


def _download(source: str, target: str, _: Any) -> None:
    import pooch

    shown = log.isEnabledFor(logging.INFO)
    if not source.startswith(("http://", "https://")):
        shutil.copyfile(Path(source.removeprefix("file://")).expanduser(), target)
    elif source.startswith(DRIVE):  # Drive puts a page of its own before a large file.
        import gdown

        try:
            gdown.download(source, target, quiet=not shown, use_cookies=False, clobber=True)
        except gdown.exceptions.DownloadError as error:
            raise OSError(error) from error
    else:
        log.info(f"Downloading {source.rpartition('/')[2]}")
        pooch.HTTPDownloader(progressbar=shown)(source, target, None)
