// The logit lens, and the direct logit attribution of each component.

const toBarItem = (component) => ({ name: component.name, value: component.value, error: component.standard_error });
const selectLargest = (items) => sortByMagnitude(items).slice(0, 14).map(toBarItem);
const neurons = data.parts.flatMap((component) => component.neurons ?? []);
const components = new Map(data.parts.map((component) => [component.name, component]));
const countComponents = (prefix) => data.parts.filter(({ name }) => name.startsWith(prefix)).length;
const layers = range(countComponents("mlp."));
const rowNames = [...range(countComponents("head.0.")).map((head) => `head ${head}`), "MLP"];
const getComponent = (row, layer) => components.get(rowNames[row] === "MLP" ? `mlp.${layer}` : `head.${layer}.${row}`);

function renderPositionLens() {
  const steps = range(data.top_tokens.length);
  const getStepName = (step) => (step === 0 ? "input" : step - 1);
  return createHeatmap("The likeliest next token at every position, colored by its probability", {
    rows: firstPair.tokens.map((token, position) => `${position} ${quoteToken(token)}`),
    columns: steps.map(getStepName),
    values: firstPair.tokens.map((_, position) => steps.map((step) => data.top_probabilities[step][position])),
    limit: 1,
    format: formatPercent,
    cell: 76,
    text: (position, step) => escapeToken(data.top_tokens[step][position]),
    describe: (position, step) =>
      `after ${quoteToken(firstPair.tokens[position])}, layer ${getStepName(step)}: ${quoteToken(data.top_tokens[step][position])} at ${formatPercent(data.top_probabilities[step][position])}`,
  });
}

const lens = data.lens.map((step) => ({
  name: `after ${step.name} (rank ${step.rank}, probability ${formatPercent(Math.exp(step.logprob))})`,
  value: step.logit,
  error: step.standard_error,
  tick: step.name.startsWith("mlp.") ? step.name.slice(4) : undefined,
}));

renderPage(
  "Why this prediction",
  renderPrompts(),
  createParagraph(
    `The target has probability ${formatPercent(data.probability)}. Its logit is ${formatMean(data.logit, data.standard_error)} above ${firstPair.versus ? "its rival's" : "the mean logit"}.`,
  ),
  createRow(
    createHeatmap("What each part adds to that logit", {
      rows: rowNames,
      columns: layers,
      values: rowNames.map((_, row) => layers.map((layer) => getComponent(row, layer).value)),
      describe: (row, layer) =>
        `${getComponent(row, layer).name}: ${formatMean(getComponent(row, layer).value, getComponent(row, layer).standard_error)}`,
    }),
    createBarChart("The largest parts", selectLargest(data.parts), { barWidth: 150 }),
    createBarChart("The largest neurons", selectLargest(neurons), { barWidth: 110 }),
  ),
  createColumnChart("The logit lens: the logit if the model stopped here", lens, {
    axis: "layer: after attention, then after the MLP",
  }),
  createNote(
    "The lens divides by the stream's size at each step, and the parts by its final size. So a layer that adds to the logit can still lower the lens, if it makes the stream much larger.",
  ),
  data.top_tokens ? renderPositionLens() : null,
);
