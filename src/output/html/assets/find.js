// Neurons that activate on a token, neurons that promote it, or entropy neurons.

function createRanking(title, key) {
  const describeNorm = ({ norm }) => norm && `writes a vector of length ${formatNumber(norm)}`;
  const items = data.neurons.map((neuron) => ({
    name: neuron.name,
    value: neuron[key],
    details: describeNorm(neuron),
  }));
  return createBarChart(title, items);
}

if (data.atlas_tokens !== undefined) {
  renderPage(
    `Neurons that respond to ${quoteToken(data.token)}`,
    createRanking("Strongest activation on this token", "activation"),
    data.neurons.map((neuron) => renderExamples(`Neuron ${neuron.name}`, neuron.examples, getMaxAbs([neuron.max]))),
  );
} else if (data.token !== undefined) {
  renderPage(
    `Neurons that promote ${quoteToken(data.token)}`,
    createRanking("Output weight towards this token, before the final norm", "value"),
  );
} else {
  renderPage("Entropy neurons", createRanking("Variance of the cosine with each token's vector", "value"));
}
