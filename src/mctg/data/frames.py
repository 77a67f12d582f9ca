"""New rows as a frame of the kind that the user gave, alone or below the user's own."""

from collections.abc import Mapping, Sequence
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.export import Export

Records = Sequence[Mapping[str, Any]]


def as_frame(source: Any, export: Export, rows: Records, merged: bool) -> Any:
    library, marker = type(source).__module__.partition(".")[0], export.marker
    if library == "polars":
        return _polars(source, marker, rows, merged)
    if library == "datasets" and hasattr(source, "features"):
        return _hub_data_set(source, marker, rows, merged)
    try:
        import pandas
    except ImportError as error:
        raise MctgError("A frame needs pandas. Install it, or take the result's rows.") from error
    if library != "pandas":
        source = pandas.DataFrame.from_records(list(export.real_records()))
    return _pandas(source, marker, rows, merged)


def _pandas(frame: Any, marker: str, rows: Records, merged: bool) -> Any:
    import pandas

    if any(frame.index.names) and not {*frame.index.names} & {*frame.columns}:
        frame = frame.reset_index()
    frame = frame if marker in frame else frame.assign(**{marker: False})
    values = [_under(frame.columns, row) for row in rows]
    new = pandas.DataFrame(values, columns=frame.columns, dtype=object)
    # Plain integers cannot be blank, and as floats long ids would be rounded.
    blank = [n for n in frame if frame[n].dtype.kind in "iub" and new[n].isna().any()]
    frame = frame.astype({name: frame[name].convert_dtypes().dtype for name in blank})
    for name in frame.select_dtypes("category"):
        unknown = new[name].dropna().drop_duplicates()
        frame[name] = frame[name].cat.add_categories(
            unknown[~unknown.isin(frame[name].cat.categories)]
        )
    new = new.astype(frame.dtypes.to_dict(), errors="ignore")
    return pandas.concat([frame, new], ignore_index=True) if merged else new


def _polars(frame: Any, marker: str, rows: Records, merged: bool) -> Any:
    import polars

    if marker not in frame.columns:
        frame = frame.with_columns(polars.lit(False).alias(marker))
    values = [_under(frame.columns, row) for row in rows]
    try:
        new = polars.DataFrame(values, schema=frame.schema, orient="row")
    except polars.exceptions.PolarsError:  # A new label may not fit its column's type.
        new = polars.DataFrame(values, schema=frame.columns, orient="row")
    return polars.concat([frame, new], how="vertical_relaxed") if merged else new


def _hub_data_set(given: Any, marker: str, rows: Records, merged: bool) -> Any:
    import datasets

    if marker not in given.column_names:
        given = given.add_column(marker, [False] * len(given))
    values = [_under(given.column_names, row) for row in rows]
    columns = {name: [row[i] for row in values] for i, name in enumerate(given.column_names)}
    new = datasets.Dataset.from_dict(columns, features=given.features)
    return datasets.concatenate_datasets([given, new]) if merged else new


def _under(columns: Sequence[Any], row: Mapping[str, Any]) -> list[Any]:
    """A table's names for its columns are text, without stray spaces."""
    named = {" ".join(name.split()).casefold(): value for name, value in row.items()}
    return [row.get(name, named.get(" ".join(str(name).split()).casefold())) for name in columns]
