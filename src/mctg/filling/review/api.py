"""`mctg.review`: keep, reject, edit or replace the rows that `fill` wrote, and export them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.local_server import listen
from mctg.core.progress import log
from mctg.core.python_terms import in_python_terms
from mctg.core.storage import PathLike, check_ending, check_new_file, claimed
from mctg.data.export import check_table_path
from mctg.filling.review.decisions import Decisions
from mctg.filling.review.server import Server
from mctg.filling.review.session import ReviewSession
from mctg.filling.review.workbook import ENDINGS, write_workbook


@in_python_terms
def review(
    file: PathLike,
    data: Any = None,
    *,
    text: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    merged: bool = False,
    keep_all: bool = False,
    workbook: PathLike | None = None,
    read: PathLike | None = None,
    overwrite: bool = False,
    host: str = "127.0.0.1",
    port: int = 7861,
) -> dict[str, int]:
    """Serve a page for reviewing `file` until interrupted, or export its kept rows to `out`.

    `data` is the table that was filled, and `text` the column of texts; the note that `fill`
    leaves beside `file` names both. With `merged`, the export starts with the whole table.
    `keep_all` first keeps every undecided row. In place of the page, `workbook` gets the rows for
    someone else to review, and `read` takes back what they have made of them.
    Returns the counts of `kept`, `rejected` and `undecided` rows, and of the rows `exported`.
    """
    serves = out is None and workbook is None and read is None
    if (out is None and (merged or keep_all)) or (serves and overwrite):
        raise MctgError("--merged, --keep-all and --overwrite are for an export. Add --out FILE.")
    if workbook is not None and (out is not None or read is not None):
        raise MctgError("--workbook hands the rows out. Read or export them in another command.")
    texts = [text] if isinstance(text, str) else text or ()
    session = ReviewSession.open(Path(file).expanduser(), data, texts)
    for notice in session.notices(Decisions(session.written)):
        if serves or notice != session.no_merge:
            log.warning(notice)
    exported = 0
    if serves:
        with listen(host, port) as listener, Server(session, listener) as server:
            log.warning(f"Review the rows at {listener.address} (Ctrl-C stops it).")
            with suppress(KeyboardInterrupt):
                server.serve_forever()
            session = server.session
    elif workbook is not None:
        session.check_not_input(path := Path(workbook).expanduser(), "--workbook")
        check_ending(path, ENDINGS)
        check_new_file(path, overwrite)
        exported = write_workbook(path, Decisions(session.written))
    else:
        target = None if out is None else Path(out).expanduser()
        if target:
            session.check_not_input(target, "--out")
            check_table_path(target, overwrite)
            session.check_merge(merged)
            if read is not None and target.resolve() == Path(read).expanduser().resolve():
                raise MctgError(f"{target} is read by the review. Give --out another name.")
        with claimed(target, overwrite):
            if read is not None:
                changed = session.read_sheet(Path(read).expanduser(), overwrite)
                log.info(f"{read} changed {changed} row(s).")
            if keep_all:
                Decisions(session.written).keep_all()
            exported = session.export(target, merged) if target else 0
    return Decisions(session.written).counts() | {"exported": exported}
