// Shared by the explain, patch and attribute views.

const firstPair = data.example ?? data;

/** The prompts, with the differing tokens highlighted. */
function renderPrompts() {
  const renderPrompt = (name, tokens, sign) => {
    const values = firstPair.ids.map((id, index) => (id === firstPair.corrupt_ids?.[index] ? 0 : sign));
    const text = createColoredText(tokens, values, 2, { describe: (index) => `${index} ${quoteToken(tokens[index])}` });
    return createLabeledRow(data.example ? `first ${name}` : name, text);
  };
  return firstPair.corrupt_ids
    ? [renderPrompt("clean", firstPair.tokens, 1), renderPrompt("corrupt", firstPair.corrupt_tokens, -1)]
    : renderPrompt("prompt", firstPair.tokens, 0);
}

/** Recovered fractions are shown only for a valid clean-corrupt difference. */
const showsRecovered = firstPair.corrupt_ids !== undefined && !data.gap_warning;

function renderGapSummary() {
  const clean = formatNumber(data[`clean_${data.metric}`]);
  if (!firstPair.corrupt_ids)
    return createParagraph(`The ${data.metric} is ${clean}. A unit's effect is what setting it to zero takes away.`);
  return [
    createParagraph(
      `The ${data.metric} is ${clean} on the clean prompt and ${formatNumber(data[`corrupt_${data.metric}`])} on the corrupt one: a gap of ${formatMean(data.gap, data.gap_standard_error)}.`,
    ),
    data.gap_warning ? html("p", { class: "warning" }, `Only raw effects are shown: ${data.gap_warning}.`) : null,
  ];
}

/** Names a sweep's column: a position with its token, a head, a neuron or the MLP. */
function getComponentName(column) {
  if (data.over === "heads") return `head ${column}`;
  if (data.over === "mlps") return "MLP";
  if (data.over === "neurons") return `neuron ${column}`;
  return `${data.positions[column]} ${quoteToken(firstPair.tokens.at(data.positions[column]))}`;
}

/** `values` is [layer][component]. */
function createSweepHeatmap(title, values, describe, format) {
  const components = range(values[0].length);
  return createHeatmap(title, {
    rows: components.map(getComponentName),
    columns: data.layers,
    values: components.map((component) => values.map((layer) => layer[component])),
    format,
    describe: (component, layerIndex) =>
      `layer ${data.layers[layerIndex]}, ${getComponentName(component)}: ${describe(layerIndex, component)}`,
  });
}
