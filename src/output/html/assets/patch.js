// Activation patching: the effect of copying each component's clean values into the corrupt run.

const values = showsRecovered ? data.recovered : data.effect;
const formatValue = showsRecovered ? formatPercent : formatNumber;
const valueLabel = showsRecovered ? "share of the gap recovered" : `change in the ${data.metric}`;
const describeRecovered = (layerIndex, column) =>
  showsRecovered ? `, ${formatPercent(data.recovered[layerIndex][column])} of the gap` : "";
const describeEffect = (layerIndex, column) =>
  `effect ${formatMean(data.effect[layerIndex][column], data.standard_error[layerIndex][column])}${describeRecovered(layerIndex, column)}`;

const effects = data.effect.flatMap((row, layerIndex) => row.map((value, column) => ({ layerIndex, column, value })));
const largestEffects = sortByMagnitude(effects)
  .slice(0, data.over === "neurons" ? 25 : 12)
  .map(({ layerIndex, column, value }) => ({
    name: `layer ${data.layers[layerIndex]}, ${getComponentName(column)}`,
    value,
    error: data.standard_error[layerIndex][column],
    details: describeRecovered(layerIndex, column).slice(2),
  }));

renderPage(
  data.to ? "Path patching" : "Activation patching",
  renderPrompts(),
  renderGapSummary(),
  createRow(
    data.over === "neurons"
      ? null
      : createSweepHeatmap(`Each unit: ${valueLabel}`, values, describeEffect, formatValue),
    createBarChart(`The largest changes in the ${data.metric}`, largestEffects),
  ),
);
