// Figures are SVG, so that they can be saved. Wherever layers are an axis, they run from left to right.

const CHARACTER_WIDTH = 7.3; // The width of one monospace character, in pixels.
const ROW_HEIGHT = 20;

const createLabel = (x, y, text, anchor = "start") =>
  svg("text", { x, y, "text-anchor": anchor, "pointer-events": "none" }, text);
const createLine = (x1, y1, x2, y2, opacity = 1) =>
  svg("line", { x1, y1, x2, y2, stroke: "currentColor", opacity, "pointer-events": "none" });
const createRect = (x, y, width, height, value, opacity) =>
  svg("rect", { x, y, width, height, fill: getHue(value), "fill-opacity": opacity.toFixed(3) });
const truncateText = (text, length) => (text.length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);
const measureWidth = (texts) => CHARACTER_WIDTH * texts.reduce((max, text) => Math.max(max, text.length), 0) + 10;
const createSvg = (width, height, ...children) =>
  svg(
    "svg",
    { width, height, fill: "currentColor", "font-family": "monospace", "font-size": 12, style: "white-space:pre" },
    children,
  );

/** A standalone SVG file, with the title and the caption. */
function serializeFigure(title, graphic) {
  const width = Math.max(520, Number(graphic.getAttribute("width")));
  const lines = `${title} · ${formatCaption()}`.match(
    new RegExp(`.{1,${Math.floor(width / CHARACTER_WIDTH) - 2}}(?: |$)|\\S+`, "gu"),
  );
  const top = 16 * lines.length + 14;
  const root = createSvg(
    width,
    top + Number(graphic.getAttribute("height")),
    svg("rect", { width: "100%", height: "100%", fill: "white" }),
    lines.map((text, index) => createLabel(4, 16 * index + 16, escapeToken(text))),
    populateNode(graphic.cloneNode(true), { y: top }),
  );
  return new XMLSerializer().serializeToString(root);
}

function createFigure(title, graphic) {
  const saveSvg = () => {
    const href = URL.createObjectURL(new Blob([serializeFigure(title, graphic)], { type: "image/svg+xml" }));
    html("a", { href, download: "figure.svg" }).click();
  };
  populateNode(graphic, { role: "img", "aria-label": title });
  const caption = html("figcaption", {}, title, createButton("Save SVG", saveSvg));
  return html("figure", {}, caption, html("div", { class: "scroll" }, graphic));
}

function createLegend(x, y, low, high, format) {
  const limit = getMaxAbs([low, high]);
  const start = x + measureWidth([format(low)]);
  const steps = range(20).map((step) => low + ((high - low) * step) / 19);
  return [
    createLabel(x, y + 10, format(low)),
    createLabel(start + 106, y + 10, format(high)),
    steps.map((value, step) => createRect(start + 5 * step, y, 5, 12, value, getOpacity(value, limit))),
  ];
}
function createColorScale(low, high, unit) {
  const legend = createLegend(0, 3, low, high, formatNumber);
  return createSvg(260 + CHARACTER_WIDTH * unit.length, 18, legend, createLabel(220, 13, unit));
}

/** `values` is [row][column]. The callbacks `text` (a cell label), `describe` and `onSelect` receive a row and a column. */
function createHeatmap(
  title,
  { rows, columns, columnAxis = "layer", values, limit, format = formatNumber, text, cell = 26, describe, onSelect },
) {
  const flat = values.flat();
  const max = limit ?? getMaxAbs(flat);
  const names = rows.map((name) => truncateText(String(name), 22));
  const left = measureWidth([...names, columnAxis]);
  const areLabelsHorizontal = columns.every((name) => CHARACTER_WIDTH * String(name).length < cell);
  const top = 26 + (areLabelsHorizontal ? 16 : measureWidth(columns.map((name) => truncateText(name, 12))));
  const toRowAndColumn = (index) => [Math.floor(index / columns.length), index % columns.length];
  const cells = flat.map((value, index) => {
    const [row, column] = toRowAndColumn(index);
    const [x, y] = [left + cell * column, top + ROW_HEIGHT * row];
    return createRect(x, y, cell - 1, ROW_HEIGHT - 1, value, getOpacity(value, max));
  });
  const createColumnLabel = (name, column) => {
    const x = left + cell * (column + 0.5);
    return areLabelsHorizontal
      ? createLabel(x, top - 5, name, "middle")
      : populateNode(createLabel(x, top, truncateText(name, 12)), { transform: `rotate(-90 ${x} ${top - 4})` });
  };
  const createCellLabel = (index) => {
    const [row, column] = toRowAndColumn(index);
    const label = truncateText(text(row, column), Math.floor(cell / CHARACTER_WIDTH));
    return createLabel(left + cell * (column + 0.5), top + ROW_HEIGHT * row + 14, label, "middle");
  };
  const graphic = createSvg(
    Math.max(left + cell * columns.length + 2, 250),
    top + ROW_HEIGHT * rows.length + 2,
    createLegend(0, 4, flat.some((value) => value < 0) ? -max : 0, max, format),
    createLabel(left - 8, top - 5, columnAxis, "end"),
    columns.map(createColumnLabel),
    names.map((name, row) => createLabel(left - 8, top + ROW_HEIGHT * row + 14, name, "end")),
    svg("g", {}, cells),
    text ? range(flat.length).map(createCellLabel) : null,
  );
  makeNavigable(graphic, cells, {
    columns: columns.length,
    describe: (index) => describe(...toRowAndColumn(index)),
    onSelect: onSelect && ((index) => onSelect(...toRowAndColumn(index))),
  });
  return createFigure(title, graphic);
}

/** Each item has a `name` and a `value`, and optionally an `error` (an error bar) and a `mark` (a circle). */
function createBarChart(title, items, { format = formatNumber, onSelect, barWidth = 220 } = {}) {
  const extremes = items.flatMap(({ value, error, mark }) => [value - (error ?? 0), value + (error ?? 0), mark ?? 0]);
  const low = extremes.reduce((a, b) => Math.min(a, b), 0);
  const high = extremes.reduce((a, b) => Math.max(a, b), 0);
  const names = items.map((item) => truncateText(item.name, 24));
  const numbers = items.map(({ value, error }) => format(value) + (error ? ` ± ${format(error)}` : ""));
  const left = measureWidth(names) + 4;
  const x = (value) => left + (barWidth * (value - low)) / (high - low || 1);
  const width = left + barWidth + measureWidth(numbers) + 6;
  const cells = items.map((_, row) => createRect(1, ROW_HEIGHT * row + 1, width - 2, ROW_HEIGHT, 0, 0));
  const marks = items.map(({ value, error, mark }, row) => {
    const y = ROW_HEIGHT * row + 11;
    return svg(
      "g",
      { "pointer-events": "none" },
      createLabel(left - 10, y + 4, names[row], "end"),
      createLabel(width - 4, y + 4, numbers[row], "end"),
      createRect(Math.min(x(0), x(value)), y - 7, Math.abs(x(value) - x(0)), 14, value, 0.8),
      error ? createLine(x(value - error), y, x(value + error), y) : null,
      mark === undefined ? null : svg("circle", { cx: x(mark), cy: y, r: 3.5, fill: "none", stroke: "currentColor" }),
    );
  });
  const height = ROW_HEIGHT * items.length;
  const graphic = createSvg(width, height + 2, cells, marks, createLine(x(0), 0, x(0), height, 0.5));
  const describe = (row) => `${items[row].name}: ${numbers[row]}${items[row].details ? `, ${items[row].details}` : ""}`;
  return createFigure(title, makeNavigable(graphic, cells, { describe, onSelect }));
}

/** A vertical bar chart. `height` maps a value to its bar length. */
function createColumnChart(title, items, { axis, height = (value) => value, format = formatNumber, step = 16 }) {
  const lengths = items.map(({ value }) => height(value));
  const extremes = items.flatMap(({ value, error }) => [height(value - (error ?? 0)), height(value + (error ?? 0))]);
  const [low, high] = [Math.min(0, ...extremes), Math.max(0, ...extremes)];
  const y = (length) => 10 + (120 * (high - length)) / (high - low || 1);
  const values = items.map(({ value }) => value);
  const ticks = [...new Set([Math.min(0, ...values), 0, Math.max(0, ...values)])].filter(
    (value) => value === 0 || Math.abs(y(height(value)) - y(0)) > 12,
  );
  const left = measureWidth(ticks.map(format));
  const right = left + step * items.length;
  const cells = items.map((_, index) => createRect(left + step * index, 4, step, 132, 0, 0));
  const marks = items.map(({ value, error, tick }, index) => {
    const x = left + step * index;
    return svg(
      "g",
      { "pointer-events": "none" },
      createRect(x + 1, Math.min(y(0), y(lengths[index])), step - 2, Math.abs(y(0) - y(lengths[index])), value, 0.8),
      error ? createLine(x + step / 2, y(value - error), x + step / 2, y(value + error)) : null,
      tick === undefined ? null : createLabel(x + step / 2, 148, tick, "middle"),
    );
  });
  const graphic = createSvg(
    Math.max(right + 16, left + measureWidth([axis])),
    170,
    cells,
    marks,
    createLine(left, y(0), right, y(0), 0.5),
    ticks.map((value) => createLabel(left - 6, y(height(value)) + 4, format(value), "end")),
    createLabel(left, 165, axis),
  );
  const describe = (index) =>
    `${items[index].name}: ${format(values[index])}${items[index].error ? ` ± ${format(items[index].error)}` : ""}`;
  return createFigure(title, makeNavigable(graphic, cells, { describe }));
}
