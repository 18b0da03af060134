// A document colored by token surprisal.

const bits = data.logprobs.map(toBits);

function describeToken(index) {
  const token = `${index} ${quoteToken(data.tokens[index])}`;
  if (bits[index] === null) return `${token}: context, which has no score`;
  return `${token}: ${formatNumber(bits[index])} bits, log-probability ${formatNumber(data.logprobs[index])}, rank ${data.ranks[index]}, entropy ${formatNumber(data.entropies[index])} nats`;
}

const topPositions = range(bits.length)
  .filter((index) => bits[index] !== null)
  .sort((a, b) => bits[b] - bits[a])
  .slice(0, 10);
renderPage(
  "Surprisal",
  createParagraph(
    `${data.scored_tokens} tokens are scored. Perplexity is ${formatNumber(data.perplexity)}, at ${formatNumber(data.bits_per_byte)} bits per byte.`,
  ),
  createColorScale(0, MAX_BITS, "bits"),
  createColoredText(data.tokens, bits, MAX_BITS, { describe: describeToken }),
  createBarChart(
    "The most surprising tokens (bits)",
    topPositions.map((index) => ({ name: `${index} ${quoteToken(data.tokens[index])}`, value: bits[index] })),
  ),
);
