// The pieces of the page. Users' text only ever enters it as a text node or as a field's value.
export const $ = (id) => document.getElementById(id);

export function element(tag, content = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat().filter(Boolean));
  return made;
}

const span = (content, className = "") => element("span", content, { className });
const texts = (parts) => element("div", parts.map((part) => element("p", part, { className: "text", dir: "auto" })));

export function say(message, isProblem = false) {
  Object.assign($("message"), { textContent: message, className: isProblem ? "problem" : "" });
}

export function chips(view, labels, differs = []) {
  const chip = (label, i) => span(
    [differs[i] && "≠ ", element("bdi", view.aspects[i].name), ": ", element("bdi", label)], differs[i] ? "differs" : "");
  return span(labels.map(chip), "labels");
}

function meter(cell) {
  const whole = Math.max(cell.target, cell.real + cell.kept + cell.undecided, 1);
  const bars = ["real", "kept", "undecided"].map((name) => {
    const bar = span([], `of-${name}`);
    bar.style.width = `${(100 * cell[name]) / whole}%`;
    return bar;
  });
  return element("div", bars, { className: "meter" });
}

export function cellSummary(view, cell) {
  const counts = ["real", "kept", "rejected", "undecided"].map((name) => `${cell[name]} ${name}`).join(", ");
  const outlook = cell.short ? span(`${cell.short} short`, "short")
    : cell.undecided ? span("to be reviewed") : span("done", "kept");
  const reached = element("b", `${cell.real + cell.kept} of ${cell.target}`);
  return [chips(view, cell.labels), meter(cell), element("p", [reached, ", ", outlook]), element("p", counts, { className: "soft" })];
}

export function topUp({ command }) {
  if (!command) return null;
  const copy = element("button", "Copy", { ariaLabel: "Copy the command that tops this cell up" });
  // Browsers give the clipboard only to localhost and to HTTPS.
  copy.onclick = () => (navigator.clipboard?.writeText(command) ?? Promise.reject()).then(
    () => say("Copied. Run it in the folder where the review was started."),
    () => say("The browser does not allow copying here. Select the command instead.", true));
  return element("div", [element("code", command, { dir: "ltr" }), copy], { className: "command quiet" });
}

export function nearbyCell(view, { labels, differs, texts: rows }) {
  return element("div", [chips(view, labels, differs), element("ul", rows.map((parts) => element("li", texts(parts))))]);
}

export const rowName = (row) => (row.number ? `Row ${row.number}` : "The candidate");

export function rowBody(view, row, withLabels, editor) {
  const about = element("p", [
    row.number && span(rowName(row)),
    span(row.status, row.status),
    ...row.marks.map((mark) => span(mark, "mark")),
    withLabels && chips(view, row.labels),
    row.reason && span(row.reason, "reason"),
  ], { className: "about" });
  const was = row.was && element("div", ["It was:", texts(row.was)], { className: "was" });
  return element("div", editor ? [about, editor, "Saved text:", texts(row.parts)] : [about, texts(row.parts), was]);
}

export function fit(field) {
  const top = scrollY;
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight + 2}px`;
  scrollTo(0, top);
}

export function editorFor(view, draft, changed) {
  const fields = view.fields.map((name, i) => {
    const field = element("textarea", [], { value: draft.parts[i], dir: "auto", rows: 2 });
    field.oninput = () => {
      draft.parts[i] = field.value;
      fit(field);
      changed();
    };
    return element("label", [view.fields.length > 1 ? name : "Text", field]);
  });
  const labels = view.aspects.map(({ name, labels: own }, i) => {
    const choices = [...new Set([...own, draft.labels[i]])];
    const select = element("select", choices.map((label) => new Option(label, label, false, label === draft.labels[i])));
    select.onchange = () => {
      draft.labels[i] = select.value;
      changed();
    };
    return element("label", [`${name} `, select]);
  });
  return element("div", [element("div", labels, { className: "buttons" }), ...fields], { className: "editor" });
}
