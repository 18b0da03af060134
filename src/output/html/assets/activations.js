// A token-by-layer heatmap, one token's top neurons, and one neuron's values on the text.

const MAX_PAGE_TOKENS = 1024; // Limits the size of the DOM.
const kind = data.site.startsWith("mlp_p") ? "neuron" : "column";
const overviews = html("div", { class: "beside" });
const tokenPanel = html("div", { id: "token" });
const neuronPanel = html("div", { id: "neuron", class: "wide" });

// Long documents are split into chunks, and short ones share a page. `offset` counts tokens across documents.
const pages = [];
let offset = 0;
for (const text of data.documents) {
  for (let start = 0; start < text.tokens.length; start += MAX_PAGE_TOKENS) {
    const indices = range(Math.min(MAX_PAGE_TOKENS, text.tokens.length - start)).map((index) => start + index);
    const lastPage = pages.at(-1);
    const chunk = { text, indices, offset };
    const tokenCount = lastPage?.reduce((sum, item) => sum + item.indices.length, indices.length);
    if (lastPage?.length < 6 && tokenCount <= MAX_PAGE_TOKENS) lastPage.push(chunk);
    else pages.push([chunk]);
  }
  offset += text.tokens.length;
}
let currentPage;

/** A token's top neurons, as [layer][rank]. */
const parseTopNeurons = (text, index) =>
  text.top_neurons[index].split(";", data.layers.length).map((list, layerIndex) => {
    const numbers = list.split(",");
    return range(numbers.length / 2).map((rank) => ({
      name: `${data.layers[layerIndex]}.${numbers[2 * rank]}`,
      value: numbers[2 * rank + 1] / 1000,
    }));
  });
const formatTokenLabel = (text, index) => `${text.positions[index]} ${quoteToken(text.tokens[index])}`;

function showNeuron(name) {
  const neuron = data.retained_neurons[name];
  if (!neuron) {
    const message = "This report omits its values for size. Create one with fewer layers or neurons.";
    return setChildren(neuronPanel, createHeading(`The ${kind} ${name}`), createNote(message));
  }
  const thousandths = neuron.values.split(",");
  const values = currentPage.map((chunk) => chunk.indices.map((index) => thousandths[chunk.offset + index] / 1000));
  const limit = getMaxAbs(values.flat());
  setChildren(
    neuronPanel,
    createHeading(`The ${kind} ${name} on the text`),
    createColorScale(data.site === "mlp_post" ? 0 : -limit, limit, "activation"),
    currentPage.map(({ text, indices }, chunk) => {
      const tokens = indices.map((index) => text.tokens[index]);
      return createColoredText(tokens, values[chunk], limit, { onSelect: (row) => showToken(text, indices[row]) });
    }),
    neuron.promotes ? renderLogitWeights(neuron) : null,
  );
}

/** Without `layerIndex`, lists the top neurons across all layers. */
function showToken(text, index, layerIndex) {
  const lists = parseTopNeurons(text, index);
  const items = layerIndex === undefined ? sortByMagnitude(lists.flat()).slice(0, 12) : lists[layerIndex];
  const layerSuffix = layerIndex === undefined ? "" : `, layer ${data.layers[layerIndex]}`;
  const title = `Strongest on ${formatTokenLabel(text, index)}${layerSuffix}`;
  const chart = createBarChart(title, items, { barWidth: 150, onSelect: (row) => showNeuron(items[row].name) });
  setChildren(tokenPanel, chart, createNote(`Choose a ${kind} to color the text.`));
  if (layerIndex !== undefined) showNeuron(items[0].name);
}

function showPage(pageIndex) {
  currentPage = pages[pageIndex] ?? [];
  const peaks = currentPage.map(({ text, indices }) =>
    indices.map((index) => parseTopNeurons(text, index).map((list) => list[0])),
  );
  // Position 0 has outlier activations, so it is excluded from the color scale.
  const laterPeaks = currentPage.flatMap(({ text, indices }, chunk) =>
    peaks[chunk].filter((_, row) => text.positions[indices[row]] > 0),
  );
  const magnitudes = Float64Array.from(laterPeaks.flat(), (peak) => Math.abs(peak.value)).sort();
  const limit = magnitudes[Math.floor(0.97 * magnitudes.length)] || undefined;
  setChildren(
    overviews,
    currentPage.map(({ text, indices }, chunk) =>
      createHeatmap(data.documents.length > 1 ? `Line ${text.line}` : `Each token's strongest ${kind}`, {
        rows: indices.map((index) => formatTokenLabel(text, index)),
        columns: data.layers,
        values: peaks[chunk].map((row) => row.map((peak) => peak.value)),
        limit,
        describe: (row, layerIndex) =>
          `${formatTokenLabel(text, indices[row])}: ${kind} ${peaks[chunk][row][layerIndex].name} is ${formatNumber(peaks[chunk][row][layerIndex].value)}`,
        onSelect: (row, layerIndex) => showToken(text, indices[row], layerIndex),
      }),
    ),
  );
  if (currentPage.length > 0)
    showToken(currentPage[0].text, currentPage[0].indices.at(-1), Math.floor(data.layers.length / 2));
}

const pageLabels = pages.map(([{ text, indices }]) => `line ${text.line}, position ${text.positions[indices[0]]}`);
renderPage(
  kind === "neuron" ? "MLP activations" : "Activations",
  createParagraph(
    `A cell shows the strongest ${kind} of one layer on one token. Choose a cell to list the next strongest.`,
  ),
  createMenu("From", pageLabels, showPage),
  overviews,
  createRow(tokenPanel, neuronPanel),
);
showPage(0);
