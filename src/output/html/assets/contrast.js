// The features that best separate two sets of documents.

const separations = data.top.map((feature) => ({ name: feature.name, value: feature.separation ?? 0 }));
const differences = data.top.map((feature) => ({
  name: feature.name,
  value: feature.difference,
  error: feature.standard_error,
  details: `from means of ${formatNumber(feature.mean_a)} and ${formatNumber(feature.mean_b)}`,
}));

renderPage(
  "Contrast",
  createParagraph(
    `Orange is higher in ${escapeToken(data.a)} (${data.texts_a} texts), and blue in ${escapeToken(data.b)} (${data.texts_b} texts).`,
  ),
  createRow(
    createBarChart("Separation, in standard deviations", [
      ...separations,
      ...(data.chance_separation === null ? [] : [{ name: "significance threshold", value: data.chance_separation }]),
    ]),
    createBarChart("Difference of means, ± one standard error", differences),
  ),
  createNote(
    "The threshold is the 95th percentile of the largest separation when the texts are relabeled at random (permutation test, family-wise p < 0.05).",
  ),
);
