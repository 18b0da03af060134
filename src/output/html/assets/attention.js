// A grid of every head's pattern, and one head in full.

const MAX_MATRIX_TOKENS = 48; // Longer documents get only the colored text.
const heads = data.heads;
const grid = html("div", { class: "scroll" });
const headPanel = html("div", { id: "head", class: "wide" });
let text;

/** For each query, a map from its top keys to their attention weights. */
const parsePattern = (layerIndex, head) =>
  text.weights[layerIndex * heads.length + head].split(";", text.tokens.length).map((list) => {
    const numbers = list ? list.split(",") : [];
    return new Map(range(numbers.length / 2).map((pair) => [Number(numbers[2 * pair]), numbers[2 * pair + 1] / 1000]));
  });

function createThumbnail(layerIndex, head) {
  const [width, height] = [text.keys.length, text.tokens.length].map((count) => Math.max(1, Math.min(36, count)));
  const weights = new Float32Array(width * height);
  parsePattern(layerIndex, head).forEach((keys, query) => {
    const row = width * Math.floor((query * height) / text.tokens.length);
    for (const [key, weight] of keys)
      weights[row + Math.floor((key * width) / text.keys.length)] += (weight * height) / text.tokens.length;
  });
  const canvas = html("canvas", { width, height });
  const context = canvas.getContext("2d");
  weights.forEach((weight, index) => {
    if (weight === 0) return;
    context.fillStyle = getColor(Math.sqrt(weight), 1); // The square root makes small weights visible.
    context.fillRect(index % width, Math.floor(index / width), 1, 1);
  });
  return canvas;
}

function showHead(layerIndex, head) {
  const pattern = parsePattern(layerIndex, head);
  const name = `Head ${data.layers[layerIndex]}.${heads[head]}`;
  const getWeights = (query) => text.keys.map((_, key) => pattern[query].get(key) ?? 0);
  const describe = (query, key) =>
    `${quoteToken(text.tokens[query])} reads ${key} ${quoteToken(text.keys[key])} with weight ${formatNumber(pattern[query].get(key) ?? 0)}`;
  const queryPanel = html("div");
  const showQuery = (query) => {
    const hadFocus = queryPanel.contains(document.activeElement);
    const onSelect = (key) => text.positions.includes(key) && showQuery(text.positions.indexOf(key));
    const options = { markedIndex: text.positions[query], describe: (key) => describe(query, key), onSelect };
    const tokenList = createColoredText(text.keys, getWeights(query), 1, options);
    setChildren(queryPanel, tokenList);
    tokenList.scrollTop =
      tokenList.children[text.positions[query]].offsetTop - tokenList.offsetTop - tokenList.clientHeight / 2;
    if (hadFocus) tokenList.focus({ preventScroll: true });
  };
  const createMatrix = () =>
    createHeatmap(`${name}: each row reads the columns`, {
      rows: text.tokens.map(quoteToken),
      columns: text.keys.map(quoteToken),
      columnAxis: "",
      values: range(text.tokens.length).map(getWeights),
      limit: 1,
      cell: 20,
      describe,
      onSelect: showQuery,
    });
  setChildren(
    headPanel,
    text.keys.length <= MAX_MATRIX_TOKENS ? createMatrix() : null,
    createHeading(`${name}: what the underlined token reads`),
    createNote("Choose another token to see what it reads. A long text keeps only each token's heaviest weights."),
    queryPanel,
  );
  if (text.tokens.length > 0) showQuery(text.tokens.length - 1);
}

function showDocument(documentIndex) {
  text = data.documents[documentIndex];
  const toLayerAndHead = (index) => [index % data.layers.length, Math.floor(index / data.layers.length)];
  const cells = range(heads.length * data.layers.length).map((index) => createThumbnail(...toLayerAndHead(index)));
  const rows = heads.map((head, row) => [
    html("span", {}, `head ${head}`),
    cells.slice(row * data.layers.length, (row + 1) * data.layers.length),
  ]);
  const header = ["layer", ...data.layers].map((layer) => html("span", {}, layer));
  const style = `grid-template-columns:repeat(${header.length},auto)`;
  const thumbnails = makeNavigable(html("div", { class: "heads", style }, header, rows), cells, {
    columns: data.layers.length,
    describe: (index) => `head ${data.layers[toLayerAndHead(index)[0]]}.${heads[toLayerAndHead(index)[1]]}`,
    onSelect: (index) => showHead(...toLayerAndHead(index)),
  });
  setChildren(grid, createHeading("Every head"), thumbnails);
  showHead(0, 0);
}

const lineNumbers = data.documents.map(({ line }) => line);
renderPage("Attention", createMenu("Line", lineNumbers, showDocument), createRow(grid, headPanel));
showDocument(0);
