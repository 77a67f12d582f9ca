import { $, cellSummary, editorFor, element, fit, nearbyCell, rowBody, rowName, say, topUp } from "./parts.js";

const DONE = { keep: "kept", reject: "rejected", edit: "saved and kept", replace: "replaced" };
const FILTERS = {
  "Written rows": (row) => row.status !== "dropped",
  Undecided: (row) => row.status === "undecided",
  Kept: (row) => row.status === "kept",
  Rejected: (row) => row.status === "rejected",
  "Dropped by the checks": (row) => row.status === "dropped",
};
const ROWS_AT_ONCE = 200;
const WATCH_MILLISECONDS = 3000;

let view;
let current = null; // The key of the row that the buttons are for, unless some are selected.
let draft = null;
let limit = ROWS_AT_ONCE;
let busy = false;
const selected = new Set();

const cellId = () => location.hash.slice(1) || null;
const currentRow = () => view.rows.find((row) => row.key === current);
const draftName = () => `mctg draft of ${view.file}`;

function listed() {
  const words = $("search").value.trim().toLowerCase();
  const shown = FILTERS[$("filter").value] ?? FILTERS["Written rows"];
  return view.rows.filter((row) => shown(row) && row.parts.join(" ").toLowerCase().includes(words));
}

async function post(route, body) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" } };
  const reply = await fetch(route, { ...request, body: JSON.stringify({ cell: cellId(), ...body }) }).catch(() => {
    throw new Error("The server does not answer, so that was not done. Start `mctg review` again.");
  });
  if (reply.ok) return reply;
  const { error, view: newer } = await reply.json();
  if (newer) {
    view = newer;
    if (draft && currentRow()) draft.version = currentRow().version; // The newer text now shows below the draft.
    draw();
  }
  throw new Error(error);
}

// A key that is pressed before the next row shows is dropped, so no row is decided unseen.
async function update(route, body, then = () => "") {
  if (busy) return;
  busy = true;
  const asked = cellId();
  try {
    const before = view;
    view = await (await post(route, body)).json();
    const changed = before && before.revision.files !== view.revision.files;
    const message = then() ?? "";
    draw();
    say(`${message} ${changed ? "The file or its table has changed, and this is the new content." : ""}`.trim());
    if (route !== "view") reveal();
  } catch (error) {
    say(error.message, true);
  } finally {
    busy = false;
  }
  if (asked !== cellId()) open();
}

function draw() {
  const { kept, rejected, undecided } = view.counts;
  document.title = `Review ${view.file}`;
  $("file").textContent = view.file;
  $("counts").textContent = `${kept} kept, ${rejected} rejected, ${undecided} undecided`;
  $("notices").replaceChildren(...view.notices.map((notice) => element("p", notice)));
  $("grid").hidden = Boolean(cellId());
  $("cell").hidden = !cellId();
  if (cellId()) drawCell();
  else drawGrid();
  drawBar();
}

function nextCell() {
  const place = view.cells.findIndex((cell) => cell.id === cellId());
  const later = [...view.cells.slice(place + 1), ...view.cells.slice(0, Math.max(place, 0))];
  return later.find((cell) => cell.undecided);
}

function drawGrid() {
  const card = (cell) => element("li", [element("a", cellSummary(view, cell), { href: `#${cell.id}` }), topUp(cell)]);
  $("cells").replaceChildren(...view.cells.map(card));
  Object.assign($("start"), { href: `#${nextCell()?.id}`, hidden: !nextCell() });
  $("merged").disabled = !view.can_merge;
  if (!$("ending").length) {
    const own = (ending) => view.file.toLowerCase().endsWith(ending);
    $("ending").append(...view.endings.map((ending) => new Option(ending, ending, false, own(ending))));
  }
}

function drawCell() {
  const cell = view.cells.find((one) => one.id === cellId());
  const summary = cell ? [...cellSummary(view, cell), !cell.undecided && topUp(cell)] : [element("h2", "Every cell")];
  $("summary").replaceChildren(...summary.filter(Boolean));
  Object.assign($("next-cell"), { href: `#${nextCell()?.id}`, hidden: !nextCell() });
  $("real").hidden = !view.nearby.length;
  $("nearby").replaceChildren(...view.nearby.map((one) => nearbyCell(view, one)));
  const filter = $("filter").value || "Written rows";
  const option = ([name, shown]) => new Option(`${name} (${view.rows.filter(shown).length})`, name, false, name === filter);
  $("filter").replaceChildren(...Object.entries(FILTERS).map(option));

  const rows = listed();
  const keys = rows.map((row) => row.key);
  for (const key of selected) if (!keys.includes(key)) selected.delete(key);
  if (draft && !keys.includes(draft.key)) draft = null; // It stays stored, in case its row comes back.
  if (!keys.includes(current)) current = (rows.find((row) => row.status === "undecided") ?? rows[0])?.key ?? null;
  limit = Math.max(limit, keys.indexOf(current) + 1);
  $("rows").replaceChildren(...rows.slice(0, limit).map((row) => drawRow(row, !cell)));
  $("rows").querySelectorAll("textarea").forEach(fit);
  $("none").hidden = rows.length > 0;
  $("more").hidden = rows.length <= limit;
  const rest = rows.filter(FILTERS.Undecided).length;
  for (const [id, verb] of [["keep-rest", "Keep"], ["reject-rest", "Reject"]]) {
    $(id).firstChild.textContent = `${verb} the rest (${rest})`;
    $(id).disabled = !rest;
  }
  $("select-all").textContent = selected.size ? "Select none" : "Select all";
}

function drawRow(row, withLabels) {
  const isCurrent = row.key === current;
  const editor = draft?.key === row.key && editorFor(view, draft, storeDraft);
  const box = element("input", [], { type: "checkbox", checked: selected.has(row.key), tabIndex: -1 });
  box.ariaLabel = `Select ${rowName(row).toLowerCase()}`;
  const item = element("li", [box, rowBody(view, row, withLabels || isCurrent, editor)], { tabIndex: isCurrent ? 0 : -1 });
  item.dataset.status = row.status;
  item.setAttribute("aria-current", isCurrent);
  item.onclick = (event) => {
    if (editor || (isCurrent && event.target !== box) || !free()) return;
    if (event.target === box) select(row.key, event.shiftKey);
    current = row.key;
    draw();
    currentItem().focus({ preventScroll: true });
  };
  return item;
}

function drawBar() {
  const rows = cellId() ? targets() : [];
  const count = selected.size ? ` ${selected.size}` : "";
  $("keep").firstChild.textContent = (rows.length && rows.every(FILTERS["Dropped by the checks"]) ? "Rescue" : "Keep") + count;
  $("reject").firstChild.textContent = `Reject${count}`;
  for (const id of ["keep", "reject", "edit", "replace", "skip"]) $(id).disabled = !rows.length;
  for (const button of $("actions").children) button.hidden = !cellId() && button !== $("undo");
  $("undo").disabled = !view.last_batch;
  $("actions").hidden = Boolean(draft);
  $("editing").hidden = !draft;
}

const currentItem = () => $("rows").querySelector('[aria-current="true"]');
const targets = () => view.rows.filter((row) => (selected.size ? selected.has(row.key) : row.key === current));

// The whole row if it fits above the bar, and otherwise its top.
function reveal() {
  const item = cellId() && currentItem();
  if (!item) return;
  const { top, bottom } = item.getBoundingClientRect();
  const room = $("bar").getBoundingClientRect().top - 8;
  if (top < 8 || bottom > room) scrollBy(0, top - Math.max(8, (room - (bottom - top)) / 3));
  (item.querySelector("textarea") ?? item).focus({ preventScroll: true });
}

function free() {
  if (draft) say("Save or cancel the edit first.", true);
  return !draft && !busy;
}

function select(key, upToHere) {
  const keys = listed().map((row) => row.key);
  const [from, to] = [keys.indexOf(upToHere ? current : key), keys.indexOf(key)].sort((a, b) => a - b);
  const adding = !selected.has(key);
  for (const one of keys.slice(from, to + 1)) selected[adding ? "add" : "delete"](one);
}

function move(step) {
  const rows = listed();
  const place = rows.findIndex((row) => row.key === current);
  current = rows[Math.min(Math.max(place + step, 0), rows.length - 1)]?.key;
  draw();
  reveal();
}

// The first undecided one of `keys` after the current one, and round again.
function nextUndecided(keys) {
  const place = keys.indexOf(current);
  const waiting = new Set(view.rows.filter(FILTERS.Undecided).map((row) => row.key));
  return [...keys.slice(place + 1), ...keys.slice(0, place + 1)].find((key) => waiting.has(key));
}

function decide(action, rows, edits = {}) {
  const changes = rows.map(({ key, version }) => ({ row: key, version, action, ...edits }));
  const keys = listed().map((row) => row.key);
  update("decide", { changes }, () => {
    const moved = !view.rows.some((row) => row.key === rows[0].key) ? ", in its new cell" : "";
    if (action === "edit") closeDraft();
    selected.clear();
    if (action !== "replace") current = nextUndecided(keys) ?? current;
    const what = rows.length > 1 ? `${rows.length} rows were` : `${rowName(rows[0])} was`;
    const left = view.rows.some(FILTERS.Undecided) ? "" : nextCell() ? " Go on with the next cell." : " Every row is decided.";
    return `${what} ${DONE[action]}${moved}.${left}`;
  });
}

const storeDraft = () => sessionStorage.setItem(draftName(), JSON.stringify(draft));

function closeDraft() {
  draft = null;
  sessionStorage.removeItem(draftName());
}

function open() {
  selected.clear();
  [current, draft, limit] = [null, null, ROWS_AT_ONCE];
  $("search").value = "";
  $("filter").replaceChildren();
  update("view", {}, () => {
    const stored = JSON.parse(sessionStorage.getItem(draftName()));
    const row = view.rows.find((one) => one.key === stored?.key);
    if (row?.status === "dropped") $("filter").append(new Option("", "Dropped by the checks"));
    if (row) [draft, current] = [stored, row.key];
    return row ? "Your unsaved edit is still here." : "";
  }).then(() => {
    scrollTo(0, 0);
    if (cellId()) reveal();
    else $("start").focus({ preventScroll: true });
  });
}

async function download(route, body, ending, describe) {
  const name = `${view.file.replace(/\.\w+$/, "")}-${ending}`;
  try {
    const href = URL.createObjectURL(await (await post(route, body)).blob());
    element("a", [], { href, download: name }).click();
    await update("view", {}, () => `${name} ${describe(view.counts)}`);
  } catch (error) {
    say(error.message, true);
  }
}

function exportRows(merged) {
  const ending = $("ending").value;
  download("export", { ending, merged }, `${merged ? "merged" : "kept"}${ending}`, ({ kept, undecided }) =>
    `has ${kept} kept row(s), marked as model-written.${undecided ? ` ${undecided} undecided row(s) are left out.` : ""}`);
}

// A fill in a terminal, or another window, may change what this page shows.
async function watch() {
  if (!view || busy || draft || document.hidden) return;
  const now = await post("revision", {}).then((reply) => reply.json(), () => view.revision);
  const unseen = now.files !== view.revision.files || (!cellId() && now.decisions !== view.revision.decisions);
  if (unseen && !draft) update("view", {});
}

const CLICKS = {
  keep: () => decide("keep", targets()),
  reject: () => decide("reject", targets()),
  replace: () => decide("replace", targets()),
  "keep-rest": () => decide("keep", listed().filter(FILTERS.Undecided)),
  "reject-rest": () => decide("reject", listed().filter(FILTERS.Undecided)),
  undo: () => update("undo", { batch: view.last_batch }, () => {
    current = view.undone[0];
    return `The latest decision, about ${view.undone.length} row(s), was undone.`;
  }),
  skip: () => {
    current = nextUndecided(listed().map((row) => row.key)) ?? current;
    move(0);
  },
  edit: () => {
    const { key, version, parts, labels } = currentRow();
    draft = { key, version, parts: [...parts], labels: [...labels] };
    say("");
    move(0);
  },
  "select-all": () => {
    if (selected.size) selected.clear();
    else listed().forEach((row) => selected.add(row.key));
    draw();
  },
  more: () => {
    limit += ROWS_AT_ONCE;
    draw();
  },
  alone: () => exportRows(false),
  merged: () => exportRows(true),
  workbook: () => download("workbook", {}, "review.xlsx", () => "has the rows for a reviewer."),
  return: () => $("returned").click(),
};
for (const [id, act] of Object.entries(CLICKS)) $(id).onclick = () => free() && act();
// The second click of a double click would land on the next row.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.stopPropagation(), true);

$("save").onclick = () => {
  const { version, parts, labels } = draft;
  decide("edit", [{ ...currentRow(), version }], { parts, labels });
};
$("cancel").onclick = () => {
  closeDraft();
  say("");
  move(0);
};
$("returned").onchange = () => {
  const [file] = $("returned").files;
  const reader = new FileReader();
  reader.onload = () => update("read", { name: file.name, content: reader.result.split(",")[1] },
    () => `${file.name} changed ${view.changed} row(s).`);
  reader.readAsDataURL(file);
  $("returned").value = "";
};
$("search").oninput = $("filter").onchange = draw;
$("real").open = matchMedia("(min-width: 860px)").matches;

addEventListener("keydown", (event) => {
  if (event.isComposing || !view) return;
  if (draft) {
    if (event.key === "Escape") $("cancel").click();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("save").click();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search], select")) return;
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const step = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[event.key];
  const control = [...document.querySelectorAll(`[aria-keyshortcuts="${CSS.escape(event.key)}" i]`)]
    .find((one) => one.checkVisibility());
  const selects = event.key === " " && event.target.matches("#rows li");
  if (!control && !selects && !(step && cellId())) return;
  event.preventDefault();
  // A key that is held down may move through the rows, but must not decide them.
  if (step) move(step);
  else if (event.repeat) return;
  else if (selects) {
    select(current);
    move(0);
  } else control.click();
});
// The button keeps no focus, so that Space or Enter after a click is no second decision.
for (const button of $("bar").querySelectorAll("button")) button.onmousedown = (event) => event.preventDefault();

addEventListener("hashchange", open);
addEventListener("focus", watch);
setInterval(watch, WATCH_MILLISECONDS);
open();
