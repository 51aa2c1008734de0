// Sorts the tables and paginates the rewrites. User text is inserted only as text nodes.
"use strict";

function sortByColumn(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = (a, b) => {
    const [x, y] = [a.dataset.value, b.dataset.value];
    if (x && y) return sign * (x - y);
    if (x || y) return x ? -1 : 1; // missing values sort last in both directions
    return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  };
  const column = heading.cellIndex;
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
}

for (const heading of document.querySelectorAll(".figures thead th")) {
  heading.addEventListener("click", () => sortByColumn(heading));
}

// An output is [spans, scores], or null if the system lacks the sentence. Its spans are in the
// cyclic order kept, removed, added.
const data = JSON.parse(document.getElementById("data").textContent);
const form = document.getElementById("filters");
const fields = form.elements;
const checkboxes = [...form.querySelectorAll("[name=system]")];
const table = document.getElementById("sentences");
const ROWS_PER_PAGE = 120;
let page = 0;

const getOutputText = ([spans]) => spans.filter((_, i) => i % 3 !== 1).join("");
const hasWrongStyle = ([, scores]) => scores[data.columns.indexOf("acc_domain")] === 0;
const FILTERS = {
  any: () => true,
  missed: (outputs) => outputs.some(hasWrongStyle),
  allMissed: (outputs) => outputs.every(hasWrongStyle),
  split: (outputs) => outputs.some(hasWrongStyle) && !outputs.every(hasWrongStyle),
  unchanged: (outputs) => outputs.some(([spans]) => spans.length === 1),
  empty: (outputs) => outputs.some((output) => !getOutputText(output).trim()),
};

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function renderEdits(output) {
  const parts = output[0].flatMap((span, i) => {
    if (!span || (i % 3 === 1 && !fields.removed.checked)) return [];
    return i % 3 ? createElement(i % 3 === 1 ? "del" : "ins", "", span) : span;
  });
  if (!getOutputText(output).trim()) parts.push(createElement("i", "", "(empty)"));
  else if (output[0].length === 1) parts.push(createElement("i", "", " (unchanged)"));
  return parts;
}

function renderScoreCell(column, value) {
  const cell = createElement("td", "figure");
  cell.dataset.column = column;
  if (value === null) cell.append("-");
  else if (column.startsWith("acc_")) cell.append(value ? "✓" : createElement("b", "verdict", "✗"));
  else cell.append(value.toFixed(1));
  return cell;
}

function renderRow(className, name, text, scores) {
  const cell = createElement("td", "text", ...text);
  cell.dir = "auto";
  if (!scores) cell.colSpan = data.columns.length + 1;
  const cells = (scores ?? []).map((value, i) => renderScoreCell(data.columns[i], value));
  return createElement("tr", className, createElement("th", "", name), cell, ...cells);
}

function renderSentence(sentence, selected) {
  const title = `${sentence.number}. ${sentence.direction}`;
  const rows = [renderRow("source", title, [sentence.source])];
  for (const s of selected) {
    const output = sentence.outputs[s];
    const text = output
      ? renderEdits(output)
      : [createElement("i", "", "(not among its sentences)")];
    rows.push(renderRow("", data.systems[s], text, output?.[1]));
  }
  if (fields.references.checked) {
    rows.push(...sentence.references.map((text) => renderRow("reference", "reference", [text])));
  }
  return createElement("tbody", "", ...rows);
}

function renderPage() {
  const selected = checkboxes.filter((box) => box.checked).map((box) => Number(box.value));
  const query = fields.text.value.toLowerCase();
  const matches = data.sentences.filter((sentence) => {
    const outputs = selected.map((s) => sentence.outputs[s]).filter(Boolean);
    const texts = [sentence.source, ...outputs.map(getOutputText)];
    return (
      outputs.length &&
      [sentence.direction, ""].includes(fields.direction.value) &&
      FILTERS[fields.only.value](outputs) &&
      texts.some((text) => text.toLowerCase().includes(query))
    );
  });
  const pageSize = Math.ceil(ROWS_PER_PAGE / (selected.length + 1));
  const [start, end] = [page * pageSize, Math.min((page + 1) * pageSize, matches.length)];
  const headings = ["", "", ...data.columns].map((name) => createElement("th", "", name));
  table.replaceChildren(
    createElement("thead", "", createElement("tr", "", ...headings)),
    ...matches.slice(start, end).map((sentence) => renderSentence(sentence, selected)),
  );
  table.parentNode.hidden = !matches.length;
  table.parentNode.scrollTop = 0;
  fields.previous.disabled = page === 0;
  fields.next.disabled = end === matches.length;
  fields.range.value = matches.length
    ? `Sentences ${start + 1} to ${end} of ${matches.length}`
    : selected.length ? "No sentence matches." : "Choose a system.";
}

function goToPage(index) {
  page = index;
  renderPage();
}

for (const name of ["all", "none"]) {
  fields[name].addEventListener("click", () => {
    for (const box of checkboxes) box.checked = name === "all";
    goToPage(0);
  });
}
fields.previous.addEventListener("click", () => goToPage(page - 1));
fields.next.addEventListener("click", () => goToPage(page + 1));
form.addEventListener("input", ({ target }) => {
  goToPage(target === fields.removed || target === fields.references ? page : 0);
});
form.addEventListener("submit", (event) => event.preventDefault());
form.hidden = false;
renderPage();
