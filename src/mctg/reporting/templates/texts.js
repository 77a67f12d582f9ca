const PAGE = 12;
const GOOD = ["usable", "natural", "kept by the reader"];
const form = document.getElementById("filters");
const more = document.getElementById("more");
// The fractional parts of multiples of the golden ratio mix the rows evenly, the same way each time.
const texts = JSON.parse(document.getElementById("data").textContent)
  .map(([Setting, Split, Method, Side, asked, verdict, text, Quality], i) => ({
    Setting, Split, Method, Side, Quality, asked, verdict, text,
    Combination: asked.join(" / "),
    Verdict: asked.every((attribute, k) => attribute === verdict[k]) ? "all right" : "some wrong",
    order: (i * 0.6180339887) % 1,
  }))
  .sort((a, b) => a.order - b.order);
const selects = [...form.querySelectorAll("select")];
let shown = PAGE;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function sample(row) {
  const marks = row.asked.map((attribute, k) =>
    attribute === row.verdict[k]
      ? element("span", "right", `✓ ${attribute}`)
      : element("span", "wrong", `✗ ${attribute}, judged ${row.verdict[k]}`));
  const quality = row.Quality.map((words) => element("span", GOOD.includes(words) ? "right" : "wrong", words));
  const source = element("span", "", `${row.Method} · ${row.Setting} split ${row.Split} · ${row.Side}`);
  return element("li", "", element("div", "", row.text), element("small", "", source, ...marks, ...quality));
}

function draw() {
  const words = form.elements.Words.value.toLowerCase();
  const chosen = selects.filter(({ value }) => value).map(({ name, value }) => [name, value]);
  const found = texts.filter((row) =>
    chosen.every(([name, value]) => [row[name]].flat().includes(value)) && row.text.toLowerCase().includes(words));
  document.getElementById("count").textContent = `${found.length} texts match.`;
  document.getElementById("samples").replaceChildren(...found.slice(0, shown).map(sample));
  more.hidden = shown >= found.length;
}

function showOnly(filters) {
  form.reset();
  for (const [name, value] of Object.entries(filters)) form.elements[name].value = value;
  shown = PAGE;
  draw();
}

for (const select of selects) {
  const values = [...new Set(texts.flatMap((row) => row[select.name]))];
  for (const value of values.sort(new Intl.Collator("en", { numeric: true }).compare)) select.add(new Option(value, value));
}
// A cell is a plain link to this section, so the keyboard and the Back button work as they do on any.
for (const map of document.querySelectorAll(".heat")) {
  map.addEventListener("click", ({ target }) => {
    const cell = target.closest("a");
    if (!cell) return;
    const { setting, split } = map.dataset;
    showOnly({ Setting: setting, Split: split, Method: cell.dataset.method, Combination: cell.dataset.combination });
  });
}
document.getElementById("clear").addEventListener("click", () => showOnly({}));
form.addEventListener("input", () => { shown = PAGE; draw(); });
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => { shown += 4 * PAGE; draw(); });
// Back and Forward restore the form's fields after these events, and fire no `input`.
for (const name of ["pageshow", "popstate"]) addEventListener(name, () => setTimeout(draw));
draw();
