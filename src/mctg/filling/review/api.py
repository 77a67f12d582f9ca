"""`mctg.review`: keep, reject, edit or replace the rows that `fill` wrote, and export them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.local_server import listen
from mctg.core.progress import log
from mctg.core.storage import PathLike, claimed
from mctg.data.export import check_table_path
from mctg.filling.review.decisions import Decisions
from mctg.filling.review.server import Server
from mctg.filling.review.session import ReviewSession


def review(
    file: PathLike,
    data: Any = None,
    *,
    text: str | None = None,
    out: PathLike | None = None,
    merged: bool = False,
    keep_all: bool = False,
    overwrite: bool = False,
    host: str = "127.0.0.1",
    port: int = 7861,
) -> dict[str, int]:
    """Serve a page for reviewing `file` until interrupted, or export its kept rows to `out`.

    `data` is the table that was filled, and `text` the column of texts; the note that `fill`
    leaves beside `file` names both. With `merged`, the export starts with the whole table.
    `keep_all` first keeps every undecided row.
    Returns the counts of `kept`, `rejected` and `undecided` rows, and of the rows `exported`.
    """
    if out is None and (merged or overwrite or keep_all):
        raise MctgError("--merged, --keep-all and --overwrite are for an export. Add --out FILE.")
    session = ReviewSession.open(Path(file).expanduser(), data, text)
    exported = 0
    for notice in session.notices(Decisions(session.written)):
        if out is None or notice != session.no_merge:
            log.warning(notice)
    if out is None:
        with listen(host, port) as listener, Server(session, listener) as server:
            log.warning(f"Review the rows at {listener.address} (Ctrl-C stops it).")
            with suppress(KeyboardInterrupt):
                server.serve_forever()
    else:
        out = Path(out).expanduser()
        session.check_not_input(out)
        check_table_path(out, overwrite)
        session.check_merge(merged)
        with claimed(out, overwrite):
            if keep_all:
                Decisions(session.written).keep_all()
            exported = session.export(out, merged)
    return Decisions(session.written).counts() | {"exported": exported}
