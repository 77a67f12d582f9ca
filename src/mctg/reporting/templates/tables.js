// A table that is too wide is first set tighter, and then as a card for each row. The width that it
// needs depends on its names and figures, so a media query could not tell.
const tables = [...document.querySelectorAll(".fit > table")];

function nameCells(table) {
  const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const row of table.tBodies[0].rows) {
    for (const cell of row.cells) {
      // A card's first label is its title, and "seen" or "unseen" needs no name.
      if (cell.cellIndex > 0 && names[cell.cellIndex] !== "Side") {
        (cell.querySelector("a") ?? cell).dataset.name = names[cell.cellIndex];
      }
    }
  }
}

function fit(some) {
  const tooWide = () => some.filter((table) => table.offsetWidth > table.parentElement.clientWidth);
  for (const table of some) table.classList.remove("tight", "cards");
  for (const table of tooWide()) table.classList.add("tight");
  for (const table of tooWide()) {
    table.classList.replace("tight", "cards");
    nameCells(table);
  }
}

let fittedWidth;
function fitOpenTables() {
  // A phone also reports a resize whenever its address bar slides away.
  if (fittedWidth === (fittedWidth = document.body.clientWidth)) return;
  fit(tables.filter((table) => !table.closest("details:not([open])")));
}

addEventListener("resize", fitOpenTables);
document.addEventListener("toggle", ({ target }) => fit(tables.filter((table) => target.contains(table))), true);
fitOpenTables();
