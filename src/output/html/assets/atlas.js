// The atlas browser. A neuron's details are parsed on demand, so that the report opens quickly.

const MAX_LIST_LENGTH = 30;
const listPanel = html("div", { id: "list" });
const neuronPanel = html("div", { id: "neuron", class: "wide" });
const toLayerAndIndex = (neuronId) => [Math.floor(neuronId / data.neurons), neuronId % data.neurons];
const getStatistic = (key, neuronId) => data[key][toLayerAndIndex(neuronId)[0]][toLayerAndIndex(neuronId)[1]];
const getNeuronName = (neuronId) => toLayerAndIndex(neuronId).join(".");
const getTokenText = (id) => data.vocabulary[id] ?? ""; // The LM head may have padding rows.
const packedNeurons = [];
const visitedNeurons = [];

/** A neuron in the form of the neuron command's JSON. */
function unpackNeuron(neuronId) {
  const [layer, index] = toLayerAndIndex(neuronId);
  packedNeurons[layer] ??= data.details[layer].split(" ");
  const [counts, topExamples, middleExamples, promoted, suppressed, overlaps] = JSON.parse(packedNeurons[layer][index]);
  const unpackExample = ([line, position, ids, thousandths]) => {
    const activations = thousandths.map((value) => (value === null ? null : value / 1000));
    return { line, index: position, tokens: ids.map(getTokenText), activations, activation: activations[position] };
  };
  const unpackToken = ([id, value]) => ({ token: getTokenText(id), value: value / 1000 });
  const histogram = { edges: data.edges, counts: range(data.edges.length + 1).map((bin) => counts[bin] ?? 0) };
  return {
    layer,
    ...Object.fromEntries(["frequency", "mean", "max"].map((key) => [key, getStatistic(key, neuronId)])),
    histogram: counts.length === 0 ? null : histogram,
    examples: topExamples.map(unpackExample),
    middle_examples: middleExamples.map(unpackExample),
    promotes: promoted.map(unpackToken),
    suppresses: suppressed.map(unpackToken),
    overlaps: overlaps.map(([neuron, cosine]) => ({ neuron, cosine: cosine / 1000 })),
  };
}

function showNeuron(neuronId) {
  const [layer] = toLayerAndIndex(neuronId);
  const previousId = visitedNeurons.at(-1);
  const goBack = () => showNeuron(visitedNeurons.splice(-2)[0]);
  const backButton = previousId === undefined ? null : createButton(`Back to ${getNeuronName(previousId)}`, goBack);
  visitedNeurons.push(neuronId);
  const content = renderNeuron(unpackNeuron(neuronId), (index) => showNeuron(layer * data.neurons + index));
  setChildren(neuronPanel, createHeading(`Neuron ${getNeuronName(neuronId)}`), backButton, content);
}

const SORT_ORDERS = {
  maximum: ["max", -1],
  "most often active": ["frequency", -1],
  "least often active": ["frequency", 1],
  mean: ["mean", -1],
  variance: ["variance", -1],
};
const filters = { order: 0, layer: 0, searchField: 0, query: "" };

/** Matches a neuron name, or a token regardless of case and surrounding spaces. */
function findNeurons() {
  const query = filters.query.trim().toLowerCase();
  const isInLayer = (neuronId) => filters.layer === 0 || toLayerAndIndex(neuronId)[0] === filters.layer - 1;
  const neuronIds = range(data.layers * data.neurons).filter(isInLayer);
  if (query === "") return neuronIds;
  const ids = new Set(range(data.vocabulary.length).filter((id) => data.vocabulary[id].trim().toLowerCase() === query));
  const lists = filters.searchField === 0 ? data.peaks : data.promoted;
  return neuronIds.filter((neuronId) => lists[neuronId].some((id) => ids.has(id)) || getNeuronName(neuronId) === query);
}

function showList() {
  const [key, sign] = Object.values(SORT_ORDERS)[filters.order];
  const values = data[key].flat();
  const matches = findNeurons().sort((a, b) => sign * (values[a] - values[b]));
  const rows = matches
    .slice(0, MAX_LIST_LENGTH)
    .map((neuronId) => [
      createButton(getNeuronName(neuronId), () => showNeuron(neuronId)),
      getStatistic("max", neuronId).toFixed(2),
      formatPercent(getStatistic("frequency", neuronId)),
      truncateText([...new Set(data.peaks[neuronId])].slice(0, 3).map(getTokenText).map(quoteToken).join(" "), 26),
    ]);
  const suffix = matches.length > rows.length ? `, of which these are the first ${rows.length}` : "";
  const summary = createNote(`${matches.length.toLocaleString("en")} neurons${suffix}`);
  setChildren(listPanel, summary, createTable(["neuron", "max", "active", "strongest on"], rows));
  if (matches.length > 0) showNeuron(matches[0]);
}

const createFilterHandler = (key) => (value) => {
  filters[key] = value;
  visitedNeurons.length = 0;
  showList();
};
const searchBox = html("input", { type: "search", placeholder: "Paris, or 9.652" });
searchBox.addEventListener("input", (event) => createFilterHandler("query")(event.target.value));
renderPage(
  `An atlas of ${data.tokens.toLocaleString("en")} tokens`,
  html("label", {}, "Token or neuron", searchBox),
  createMenu("that it", ["responds to", "promotes"], createFilterHandler("searchField")),
  createMenu("Layer", ["all", ...range(data.layers)], createFilterHandler("layer")),
  createMenu("Sort by", Object.keys(SORT_ORDERS), createFilterHandler("order")),
  createRow(listPanel, neuronPanel),
);
showList();
