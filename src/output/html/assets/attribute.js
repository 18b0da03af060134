// Attribution patching estimates, beside the measured effects of activation patching.

const getLabel = (top) =>
  data.names.length > 0 ? top.name : `layer ${top.layer}, ${top.index} ${quoteToken(top.name)}`;
const measuredEffects = data.top.map((top) => ({
  name: getLabel(top),
  value: top.effect,
  error: top.standard_error,
  mark: top.estimate,
  details: `estimate ${formatMean(top.estimate, top.estimate_standard_error)}`,
}));
const describeRecovered = (fraction) => (showsRecovered ? `${formatPercent(fraction)} of the gap` : undefined);
const cumulativeEffects = data.together_effect.map((value, index) => ({
  name: `the first ${index + 1}`,
  value,
  error: data.together_standard_error[index],
  details: describeRecovered(data.together[index]),
}));
if (data.control) {
  const { units, effect: value, standard_error: error, recovered } = data.control;
  const name = `control: ${units.length} random`;
  cumulativeEffects.push({ name, value, error, details: describeRecovered(recovered) });
}

function renderEstimates() {
  const describe = (layerIndex, column) => `estimate ${formatNumber(data.estimates[layerIndex][column])}`;
  if (data.over !== "neurons") return createSweepHeatmap("Every estimate", data.estimates, describe);
  const sums = data.estimates.map((values, layerIndex) => ({
    name: `layer ${data.layers[layerIndex]}`,
    tick: data.layers[layerIndex],
    value: values.reduce((a, b) => a + b),
  }));
  return createColumnChart("The sum of each layer's estimates", sums, { axis: "layer", step: 26 });
}

renderPage(
  "Attribution",
  renderPrompts(),
  renderGapSummary(),
  data.top.length === 0
    ? null
    : createRow(
        createBarChart("Ranked by measured effect (bar), with the estimate (ring)", measuredEffects),
        createBarChart("Patched together", cumulativeEffects),
      ),
  data.names.length === 0 ? null : createNote(`As a list for edits: ${data.names.join(",")}`),
  renderEstimates(),
);
