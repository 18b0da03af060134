// Shared by all views. User text goes only into text nodes, so it is never parsed as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const readout = document.getElementById("readout");

/** Attributes whose values are functions are event handlers. Children may be text, nodes, lists or null. */
function populateNode(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child !== null && child !== undefined) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => populateNode(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const setChildren = (parent, ...children) => parent.replaceChildren(populateNode(new DocumentFragment(), {}, children));
const createParagraph = (text) => html("p", {}, text);
const createNote = (text) => html("p", { class: "note" }, text);
const createHeading = (text) => html("h2", {}, text);
const createRow = (...children) => html("div", { class: "beside" }, children);
const createButton = (text, click) => html("button", { type: "button", click }, text);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const sortByMagnitude = (items) => [...items].sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
const getMaxAbs = (values) => values.reduce((max, value) => Math.max(max, Math.abs(value ?? 0)), 0) || 1;

/** Escapes line breaks and control characters. */
const escapeToken = (token) =>
  token
    .replaceAll("\n", "↵")
    .replace(/[\p{Cc}\p{Bidi_Control}\uFFFE\uFFFF]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
const quoteToken = (token) => `“${escapeToken(token)}”`;
const formatNumber = (value) => {
  if (value === null || value === undefined) return "none";
  return value !== 0 && Math.abs(value) < 0.001 ? value.toExponential(1) : value.toFixed(3);
};
const formatMean = (value, error) => (error ? `${formatNumber(value)} ± ${formatNumber(error)}` : formatNumber(value));
const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

const MAX_BITS = 20; // The limit of the surprisal color scale.
const toBits = (logprob) => (logprob === null ? null : -logprob / Math.LN2);

/** Orange for positive values and blue for negative ones, in both light and dark mode. */
const getHue = (value) => (value < 0 ? "#2f7fe0" : "#e66100");
const getOpacity = (value, limit) => 0.8 * Math.min(1, Math.abs(value ?? 0) / limit);
const toHexByte = (number) => number.toString(16).padStart(2, "0");
const getColor = (value, limit) => getHue(value) + toHexByte(Math.round(255 * getOpacity(value, limit)));

/** The result's provenance and options, as one line. */
function formatCaption() {
  const formatAnswers = (texts) => [texts].flat().map(quoteToken).join(", ");
  const formatMember = ([key, value]) => (key === "edit" || key === "what" ? value : `${key} ${value}`);
  const formatEdits = (edits) => edits.map((edit) => Object.entries(edit).map(formatMember).join(" ")).join("; ");
  const isConsecutive = (list) => list.length > 2 && list.every((index, position) => index === list[0] + position);
  const formatIndices = (list) => (isConsecutive(list) ? `${list[0]} to ${list.at(-1)}` : list.join(", "));
  const parts = [data.model];
  if (data.precision) parts.push(data.precision, data.bos ? "with BOS" : "no BOS");
  const optionKeys = ["revision", "site", "pool", "metric", "method", "window", "stride", "seed", "keep_first"];
  for (const key of [...optionKeys, "atlas_precision", "atlas_bos", "context_length"])
    if (data[key] !== undefined) parts.push(`${key.replace("_", " ")} ${data[key]}`);
  if (data.special === false) parts.push("special tokens read as plain text");
  if (data.join !== undefined) parts.push(`joined by ${quoteToken(data.join)}`);
  for (const key of ["layers", "positions", "to"])
    if (Array.isArray(data[key])) parts.push(`${key} ${formatIndices(data[key])}`);
  if (data.selected_positions) parts.push(`positions ${data.selected_positions}`);
  if (data.pairs > 1 || data.texts > 1)
    parts.push(`the mean of ${data.pairs ?? data.texts} prompts, ± one standard error`);
  for (const key of ["target", "versus"]) {
    if (data[key]) parts.push(`${key} ${formatAnswers(data[key])}`);
    if (data.example?.[key]) parts.push(`first ${key} ${formatAnswers(data.example[key])}`);
  }
  if (data.atlas_tokens) parts.push(`an atlas of ${data.atlas_tokens.toLocaleString("en")} tokens`);
  if (data.edits) parts.push(`edits: ${formatEdits(data.edits)}`);
  if (data.atlas_edits) parts.push(`the atlas's edits: ${formatEdits(data.atlas_edits)}`);
  return parts.join(" · ");
}

function renderPage(title, ...children) {
  document.title = title;
  setChildren(main, html("h1", {}, title), html("p", { class: "note", id: "caption" }, formatCaption()), children);
}

/**
 * Adds pointer and keyboard navigation to a grid of `cells` with `columns` columns. `root` is one tab stop.
 * The caller may append to a non-empty `cells` later.
 */
function makeNavigable(root, cells, { columns = 1, describe, onSelect, start = 0 }) {
  let current = start;
  const moveTo = (index) => {
    cells[current].classList.remove("current");
    current = index;
    cells[current].classList.add("current");
    readout.textContent = describe(current);
  };
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -Infinity, End: Infinity };
  if (cells.length === 0) return root;
  if (onSelect) root.classList.add("picks");
  return populateNode(root, {
    tabindex: 0,
    focus: () => moveTo(current),
    pointerover: (event) => cells.includes(event.target) && moveTo(cells.indexOf(event.target)),
    pointerleave: () => cells[current].classList.remove("current"),
    blur: () => cells[current].classList.remove("current"),
    click: (event) => cells.includes(event.target) && onSelect?.(cells.indexOf(event.target)),
    keydown: (event) => {
      if (event.key === "Enter") onSelect?.(current);
      if (!(event.key in steps)) return;
      event.preventDefault();
      moveTo(Math.max(0, Math.min(cells.length - 1, current + steps[event.key])));
      cells[current].scrollIntoView({ block: "nearest", inline: "nearest" });
    },
  });
}

function createTokenCell(token, color, breaksLines = true) {
  const lines = token.split("\n").map(escapeToken);
  return html("span", { style: `background:${color}` }, lines.join(breaksLines ? "↵\n" : "↵"));
}

/** Inline text, with each token colored by its value. */
function createColoredText(tokens, values, limit, { describe, onSelect, markedIndex } = {}) {
  const cells = tokens.map((token, index) =>
    createTokenCell(token, getColor(values[index], limit), markedIndex === undefined),
  );
  cells[markedIndex]?.classList.add("marked");
  describe ??= (index) => `${quoteToken(tokens[index])}: ${formatNumber(values[index])}`;
  return makeNavigable(html("div", { class: "text" }, cells), cells, { describe, onSelect, start: markedIndex });
}

const createLabeledRow = (label, content) =>
  html("div", { class: "example" }, html("span", { class: "note" }, label), content);

function createTable(columns, rows) {
  const createCells = (tag, cells) => cells.map((cell) => html(tag, {}, cell));
  const body = rows.map((cells) => html("tr", {}, createCells("td", cells)));
  return html("div", { class: "scroll" }, html("table", {}, html("tr", {}, createCells("th", columns)), body));
}

/** `onChange` receives the selected index. Returns null if there is only one choice. */
function createMenu(label, choices, onChange) {
  const options = choices.map((choice) => html("option", {}, choice));
  const select = html("select", { change: () => onChange(select.selectedIndex) }, options);
  return choices.length > 1 ? html("label", {}, label, select) : null;
}
