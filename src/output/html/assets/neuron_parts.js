// Neuron components, shared by the neuron, atlas and activations views.

/** The tokens whose logits a neuron's output weights raise and lower. */
function renderLogitWeights({ promotes, suppresses }) {
  const toBarItem = ({ token, value }) => ({ name: quoteToken(token), value });
  const createChart = (title, tokens) => createBarChart(title, tokens.map(toBarItem), { barWidth: 110 });
  return [
    createRow(createChart("Promotes", promotes), createChart("Suppresses", suppresses)),
    createNote(
      "These are weights, not logits: the effect on a logit is weight × activation ÷ the final norm's scale, which differs for every token.",
    ),
  ];
}

function renderHistogram({ edges, counts }) {
  const getEdge = (index) => Number(edges[index].toFixed(2));
  const describeBin = (bin) => {
    if (bin === 0) return `tokens below ${getEdge(0)}`;
    return bin === edges.length
      ? `tokens above ${getEdge(bin - 1)}`
      : `tokens from ${getEdge(bin - 1)} to ${getEdge(bin)}`;
  };
  const items = counts.map((value, bin) => ({
    value,
    name: describeBin(bin),
    tick: bin % 4 === 2 ? getEdge(bin - 1) : undefined,
  }));
  return createColumnChart("Tokens at each activation (log scale)", items, {
    axis: "activation; the bins widen above 4",
    height: Math.log1p,
    format: (count) => count.toLocaleString("en"),
    step: 14,
  });
}

function renderExamples(title, list, limit) {
  const renderExample = ({ activation, line, tokens, activations, index }) => {
    const text = createColoredText(tokens, activations, limit, { markedIndex: index });
    return createLabeledRow(`${formatNumber(activation)}, line ${line}`, text);
  };
  return list.length === 0 ? null : [createHeading(title), list.map(renderExample)];
}

/** A neuron's statistics and max-activating examples. */
function renderAtlasRecord(neuron) {
  const lacksValues = neuron.examples.some((example) => example.activations.includes(null));
  return [
    createParagraph(
      `It is above 0 on ${formatPercent(neuron.frequency)} of tokens. Its mean is ${formatNumber(neuron.mean)}, and its maximum ${formatNumber(neuron.max)}.`,
    ),
    createColorScale(0, Math.max(neuron.max, 0.001), "activation"),
    lacksValues ? createNote("This atlas has values only for the underlined tokens; scan again for the rest.") : null,
    renderExamples("Strongest examples", neuron.examples, getMaxAbs([neuron.max])),
    renderExamples("Weaker examples, from lower activation intervals", neuron.middle_examples, getMaxAbs([neuron.max])),
  ];
}

/** `onSelectNeuron` receives the index of another neuron in the same layer. */
function renderNeuron(neuron, onSelectNeuron) {
  const overlaps = neuron.overlaps.map((other) => ({ name: `${neuron.layer}.${other.neuron}`, value: other.cosine }));
  return [
    neuron.examples ? renderAtlasRecord(neuron) : createNote("Give an atlas to see what it responds to."),
    createRow(
      neuron.histogram ? renderHistogram(neuron.histogram) : null,
      createBarChart("Reads a similar direction (cosine)", overlaps, {
        barWidth: 110,
        onSelect: onSelectNeuron && ((row) => onSelectNeuron(neuron.overlaps[row].neuron)),
      }),
    ),
    renderLogitWeights(neuron),
  ];
}
