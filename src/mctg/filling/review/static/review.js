// Users' text only ever enters the page as textContent or as a field's value.
const $ = (id) => document.getElementById(id);
const SAVED = { keep: "kept", reject: "rejected", edit: "edited and kept", replace: "replaced" };
let view;
let busy = false;

function element(tag, content, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...[content].flat());
  return made;
}

function say(id, message, isProblem = false) {
  $(id).textContent = message;
  $(id).className = isProblem ? "problem" : "";
}

async function post(route, body) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" } };
  const reply = await fetch(route, { ...request, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer, so that was not done. Start `mctg review` again.");
  });
  if (!reply.ok) throw new Error((await reply.json()).error);
  return reply;
}

// A key that is pressed before the next row shows is dropped, so no row is decided unseen.
async function update(route, body, done = "") {
  if (busy) return;
  busy = true;
  try {
    view = await (await post(route, body)).json();
    draw();
    const finished = view.counts.undecided ? "" : " Every row is decided. Export them below.";
    say("message", (done + finished).trim());
  } catch (error) {
    say("message", error.message, true);
  } finally {
    busy = false;
  }
}

function chips(labels) {
  return labels.map(({ aspect, attribute, differs }) =>
    element("span", `${differs ? "≠ " : ""}${aspect}: ${attribute}`, differs ? "differs" : ""));
}

function nearbyCell({ labels, texts }) {
  const items = texts.map((text) => Object.assign(element("li", text), { dir: "auto" }));
  return element("div", [element("p", chips(labels), "labels"), element("ul", items)]);
}

function listedRow({ number, status, text }) {
  const brief = text.length > 160 ? `${text.slice(0, 160)}…` : text;
  const parts = [element("span", `${number + 1}`), element("span", status, status), element("span", brief)];
  const button = element("button", parts);
  button.setAttribute("aria-current", number === view.number);
  button.onclick = () => jump(number);
  return element("li", button);
}

function draw() {
  const { kept, rejected, undecided } = view.counts;
  const total = kept + rejected + undecided;
  document.title = `Review ${view.file}`;
  $("file").textContent = view.file;
  $("counts").textContent = `${kept} kept, ${rejected} rejected, ${undecided} undecided`;
  Object.assign($("progress"), { max: total, value: kept + rejected });
  $("notices").replaceChildren(...view.notices.map((notice) => element("p", notice)));
  $("place").textContent = `Model-written row ${view.number + 1} of ${total}`;
  Object.assign($("status"), { textContent: view.status, className: view.status });
  $("labels").replaceChildren(...chips(view.labels));
  $("text").textContent = view.text;
  $("original").textContent = view.text === view.original ? "" : `It was: ${view.original}`;
  $("spares").textContent = `Spare texts for this cell: ${view.spares || "none"}.`;
  const nearby = view.nearby.map(nearbyCell);
  $("nearby").replaceChildren(...(nearby.length ? nearby : [element("p", "There are none to show.", "soft")]));
  $("listed").replaceChildren(...view.listed.map(listedRow));
  $("wanted").max = total;
  $("merged").disabled = !view.can_merge;
  if (!$("ending").length) {
    const own = (ending) => view.file.toLowerCase().endsWith(ending);
    $("ending").append(...view.endings.map((ending) => new Option(ending, ending, false, own(ending))));
  }
  showEditor(false);
}

function showEditor(open) {
  if ($("editor").hidden !== open) return;
  $("editor").hidden = !open;
  $("text").hidden = $("actions").hidden = open;
  if (open) $("draft").value = view.text;
  $(open ? "draft" : "row").focus();
}

function decide(action, text = view.text) {
  update("decide", { row: view.key, action, text }, `Row ${view.number + 1} was ${SAVED[action]}.`);
}

function jump(number) {
  if (!$("editor").hidden) {
    say("message", "Save or cancel the edit first.", true);
    $("draft").focus();
    return;
  }
  update("view", { number }).then(() => $("row").focus());
}

async function download(merged) {
  const ending = $("ending").value;
  const name = `${view.file.replace(/\.\w+$/, "")}-${merged ? "merged" : "kept"}${ending}`;
  try {
    const href = URL.createObjectURL(await (await post("export", { ending, merged })).blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    const { kept, undecided } = view.counts;
    const left = undecided ? ` ${undecided} undecided row(s) are left out.` : "";
    say("exported", `${name} has ${kept} kept row(s), marked as model-written.${left}`);
  } catch (error) {
    say("exported", error.message, true);
  }
}

for (const action of ["keep", "reject", "replace"]) $(action).onclick = () => decide(action);
$("edit").onclick = () => busy || showEditor(true);
$("cancel").onclick = () => {
  say("message", "");
  showEditor(false);
};
$("previous").onclick = () => update("view", { number: view.number - 1 });
$("next").onclick = () => update("view", { number: view.number + 1 });
$("skip").onclick = () => update("view", { number: view.next_undecided ?? view.number });
$("undo").onclick = () => update("undo", {}, "The latest decision was undone.");
$("editor").onsubmit = () => decide("edit", $("draft").value);
$("jump").onsubmit = () => jump($("wanted").valueAsNumber - 1);
$("export").onsubmit = (event) => download(event.submitter === $("merged"));
addEventListener("submit", (event) => event.preventDefault());

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (!$("editor").hidden) {
    if (event.key === "Escape") $("cancel").click();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("save").click();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const button = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}" i]`);
  if (!button) return;
  event.preventDefault();
  // A key that is held down may move through the rows, but must not decide them.
  if (!event.repeat || event.key.startsWith("Arrow")) button.click();
});

update("view", {});
