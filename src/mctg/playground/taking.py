"""Controls that copy or download the page's texts. They ask nothing more of the server."""

from html import escape
from urllib.parse import quote

from mctg.core.storage import json_lines
from mctg.data.delimited import with_mark
from mctg.data.writing import csv_text

# Browsers give the clipboard only to localhost and to HTTPS.
COPY_SCRIPT = """
element.addEventListener("click", async ({ target }) => {
  if (target.dataset.copy === undefined) return;
  const status = target.parentElement.querySelector("[role=status]");
  element.querySelectorAll("[role=status]").forEach((other) => { other.textContent = ""; });
  try {
    await navigator.clipboard.writeText(target.dataset.copy);
    status.textContent = "Copied.";
  } catch {
    status.textContent = "The browser does not allow copying here. Select the text instead.";
  }
});
"""


def controls_for_one(text: str) -> str:
    return _controls("Copy", text)


def controls_for_all(records: list[dict[str, str]]) -> str:
    """The files have the columns that `mctg generate` writes."""
    header = list(records[0])
    table = with_mark(csv_text(header, records, labels=header[1:]))
    files = [("CSV", "csv", table), ("JSON lines", "jsonl", json_lines(records))]
    links = "".join(
        f'<a download="texts.{ending}" href="data:application/octet-stream,{quote(content)}">'
        f"Download {name}</a>"
        for name, ending, content in files
    )
    return _controls("Copy all", "\n".join(record["text"] for record in records), links)


def _controls(name: str, copied: str, links: str = "") -> str:
    button = f'<button type="button" data-copy="{escape(copied)}">{name}</button>'
    return f'<div class="take">{button}{links}<span role="status"></span></div>'
