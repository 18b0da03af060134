"""A bar chart of the headline cases, as SVG."""

from html import escape

from catalog import BASELINES, GPT2_CLI
from summaries import SummarySet

PANELS = {"sampled": "Generation, sampling", "prefill-512": "Prefill of 512 tokens", "batch-16": "Decode, batch of 16"}
PRECISION_GROUPS = {"fp32": 0, "int16": 1, "bf16": 1, "f16": 1, "int8": 2}
# The colors also differ in lightness, and every bar is labeled with its name and value.
GPT2_COLOR, BASELINE_COLOR = "#0072b2", "#b8b8b8"
LABEL_WIDTH, PANEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP_MARGIN, GROUP_GAP = 140, 220, 160, 20, 52, 10


def _render_text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def render_bar_chart(summaries: SummarySet) -> str:
    charted = [item for item in summaries.all if item.model == summaries.main_model and item.case in PANELS]
    medians = {(f"{item.engine} {item.mode}", item.case): item.median for item in charted}
    labels = [f"{engine} {precision}" for precision in PRECISION_GROUPS for engine in (GPT2_CLI, *BASELINES)]
    labels = [label for label in labels if any((label, case) in medians for case in PANELS)]
    row_offsets = {
        label: TOP_MARGIN + index * ROW_HEIGHT + GROUP_GAP * PRECISION_GROUPS[label.split()[1]]
        for index, label in enumerate(labels)
    }
    shapes = [_render_text(10, 18, "Tokens per second; higher is better. Each panel has its own scale.")]
    shapes += [_render_text(LABEL_WIDTH - 8, y + 12, label, 'text-anchor="end"') for label, y in row_offsets.items()]
    for panel, (case, title) in enumerate(PANELS.items()):
        x = LABEL_WIDTH + panel * PANEL_WIDTH
        rates = {label: medians[label, case] for label in labels if (label, case) in medians}
        shapes.append(_render_text(x, TOP_MARGIN - 8, title, 'font-weight="bold"'))
        for label, rate in rates.items():
            length = BAR_WIDTH * rate / max(rates.values())
            color = GPT2_COLOR if label.startswith(GPT2_CLI) else BASELINE_COLOR
            shapes.append(f'<rect x="{x}" y="{row_offsets[label]}" width="{length:.1f}" height="15" fill="{color}"/>')
            shapes.append(_render_text(x + length + 4, row_offsets[label] + 12, f"{rate:,.0f}"))
    width, height = LABEL_WIDTH + len(PANELS) * PANEL_WIDTH, TOP_MARGIN + len(labels) * ROW_HEIGHT + 3 * GROUP_GAP
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" font-family="sans-serif" font-size="12">',
        "<title>Tokens per second for gpt2 and the baselines</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)
