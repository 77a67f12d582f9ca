const PAGE = 12;
const form = document.getElementById("filters");
const more = document.getElementById("more");
// The fractional parts of multiples of the golden ratio mix the rows evenly, the same way each time.
const texts = JSON.parse(document.getElementById("data").textContent)
  .map(([Setting, Method, Side, asked, verdict, text], i) => ({
    Setting, Method, Side, asked, verdict, text,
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
  const source = element("span", "", `${row.Method} · ${row.Setting} · ${row.Side}`);
  return element("li", "", element("div", "", row.text), element("small", "", source, ...marks));
}

function draw() {
  const words = form.elements.Words.value.toLowerCase();
  const found = texts.filter((row) =>
    selects.every(({ name, value }) => !value || row[name] === value) && row.text.toLowerCase().includes(words));
  document.getElementById("count").textContent = `${found.length} texts match.`;
  document.getElementById("samples").replaceChildren(...found.slice(0, shown).map(sample));
  more.hidden = shown >= found.length;
}

for (const select of selects) {
  for (const value of [...new Set(texts.map((row) => row[select.name]))].sort()) select.add(new Option(value, value));
}
form.addEventListener("input", () => { shown = PAGE; draw(); });
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => { shown += 4 * PAGE; draw(); });
draw();
