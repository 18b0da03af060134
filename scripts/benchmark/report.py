#!/usr/bin/env python3
"""Fill the tables of docs/performance.md, and draw its chart, from the results of run.py."""

import argparse
import re
import statistics
from pathlib import Path

from catalog import BASELINES, CASES, GPT2_CLI, PREVIOUS_BUILD, ROOFLINE, SCRIPT_DIRECTORY
from chart import render_bar_chart
from command_cases import COMMAND_CASES
from records import Measurement, read_measurements
from summaries import Summary, SummarySet, format_number, format_table

DOCS_DIRECTORY = SCRIPT_DIRECTORY.parent.parent / "docs"
HALF_PRECISIONS = ("bf16", "f16")
# Maps each gpt2 precision to the baseline precisions that get a column.
BASELINE_PRECISIONS: dict[str, list[tuple[str, ...]]] = {
    "fp32": [("fp32",)],
    "int16": [("fp32",), HALF_PRECISIONS],
    "int8": [("int8",)],
}
LOWEST_SPEEDUP_COUNT = 5
LOWEST_SPEEDUPS_HEADING = "Lowest speedups"
SECOND_CPU_LABEL = "Second CPU"


def _format_title(summaries: SummarySet, summary: Summary) -> str:
    model = "" if summary.model == summaries.main_model else summary.model
    return ", ".join(filter(None, (CASES[summary.case][0], model)))


def _format_second_cpu_cells(second_cpu: SummarySet, precision: str) -> dict[str, str]:
    """Map each row title to gpt2's median on the second CPU and its speedup over the first baseline column."""
    cells = {}
    for summary in second_cpu.list_gpt2_summaries(precision):
        speedups = [
            f"({summary.compute_speedup(baseline):.1f}×)"
            for baseline in second_cpu.find_baselines(summary, BASELINE_PRECISIONS[precision][0])[:1]
        ]
        cells[_format_title(second_cpu, summary)] = " ".join([format_number(summary.median), *speedups])
    return cells


def _format_speed_table(summaries: SummarySet, second_cpu: SummarySet | None, precision: str) -> str:
    header, rows = ["Case", "gpt2"], []
    for modes in BASELINE_PRECISIONS[precision]:
        header += [f"Fastest {' or '.join(modes)} baseline", "Speedup"]
    for summary in summaries.list_gpt2_summaries(precision):
        if summary.case in COMMAND_CASES:
            continue
        row = [
            _format_title(summaries, summary),
            f"{format_number(summary.median)} {CASES[summary.case][1]}",
        ]
        for modes in BASELINE_PRECISIONS[precision]:
            baselines = summaries.find_baselines(summary, modes)
            reported = baselines[:1] if all(baseline.engine in BASELINES for baseline in baselines) else baselines
            row.append("; ".join(f"{format_number(baseline.median)} {baseline.engine}" for baseline in reported))
            row.append("; ".join(f"{summary.compute_speedup(baseline):.1f}×" for baseline in reported))
        rows.append(row)
    if second_cpu:
        cells = _format_second_cpu_cells(second_cpu, precision)
        header, rows = [*header, SECOND_CPU_LABEL], [[*row, cells.get(row[0], "")] for row in rows]
    return format_table(header, rows)


def _format_command_table(summaries: SummarySet) -> str:
    rows = []
    for summary in summaries.list_gpt2_summaries("fp32"):
        if summary.case not in COMMAND_CASES:
            continue
        previous, roofline = (summaries.find_candidate(summary, engine) for engine in (PREVIOUS_BUILD, ROOFLINE))
        baselines = summaries.find_baselines(summary, ("fp32",))[:1]
        rows.append(
            [
                _format_title(summaries, summary),
                format_number(summary.median),
                format_number(roofline.median) if roofline else "",
                "".join(f"{summary.compute_speedup(item):.1f}× {item.engine}" for item in baselines),
                f"{summary.compute_speedup(previous):.2f}×" if previous else "",
            ]
        )
    return format_table(["Case", "Seconds", "Roofline", "Speedup over a warm baseline", "Over `--previous`"], rows)


def _format_accuracy_table(measurements: list[Measurement]) -> str:
    def format_error(value: float) -> str:
        return f"{value:.1e}".replace("e-0", "e-") if value < 0.01 else f"{value:.2g}"

    rows = []
    for record in sorted(
        measurements,
        key=lambda record: (record.mode == "int8", record.engine != GPT2_CLI, record.model),
    ):
        details = record.details
        name = f"{record.engine} {record.mode}" + (f", {record.setting}" if record.engine == "onnxruntime" else "")
        errors = [format_error(details[key]) for key in ("mean_error", "worst_error", "kl")]
        change = round(details[f"perplexity_{record.mode}"] / details["perplexity_fp32"], 4) - 1
        rows.append([name, record.model, *errors, f"{details['same_top']:.1%}", f"{change:+.2%}"])
    return format_table(
        ["Engine", "Model", "Mean error", "Max error", "Mean KL", "Top-1 agreement", "Perplexity"], rows
    )


def _describe_conditions(summaries: SummarySet, measurements: list[Measurement]) -> str:
    versions = sorted(
        {record.details["version"] for record in measurements if record.details.get("version")},
        key=str.lower,
    )
    counts = [len(summary.values) for summary in summaries.all if summary.case != "memory"]
    deviations = [summary.max_deviation for summary in summaries.all if len(summary.values) > 1] or [0]
    return (
        f"Measured on {measurements[0].machine}, against {', '.join(versions)}. "
        f"Each value is the median of {min(counts)} to {max(counts)} measurements, "
        f"which typically lie within {statistics.median(deviations):.0%} of it."
    )


def _list_speedups(summaries: SummarySet, suffix: str = "") -> list[tuple[float, str]]:
    return [
        (
            summary.compute_speedup(baseline),
            f"{_format_title(summaries, summary)}, {precision} against {baseline.engine} {baseline.mode}{suffix}",
        )
        for precision, columns in BASELINE_PRECISIONS.items()
        for summary in summaries.list_gpt2_summaries(precision)
        for modes in columns
        for baseline in summaries.find_baselines(summary, modes)[:1]
    ]


def _format_lowest_speedups(summaries: SummarySet, second_cpu: SummarySet | None) -> str:
    speedups = _list_speedups(summaries) + (_list_speedups(second_cpu, f" ({SECOND_CPU_LABEL})") if second_cpu else [])
    return format_table(
        ["Case", "Speedup"], [[text, f"{speedup:.2f}×"] for speedup, text in sorted(speedups)[:LOWEST_SPEEDUP_COUNT]]
    )


def _replace_match(markdown: str, pattern: str, text: str) -> str:
    match = re.search(pattern, markdown, re.MULTILINE)
    if not match:
        raise SystemExit(f"error: performance.md has no match for {pattern}")
    return markdown[: match.start(1)] + text + markdown[match.end(1) :]


def _replace_table(markdown: str, heading: str, table: str) -> str:
    return _replace_match(markdown, rf"^## {heading}\n(?:[^|#\n].*\n|\n)*((?:\|.*\n)+)", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--second", type=Path, nargs="+", help="results from another machine, for one more column")
    parser.add_argument("--docs", type=Path, default=DOCS_DIRECTORY, help="the directory with performance.md (docs)")
    args = parser.parse_args()
    measurements, path = read_measurements(args.results), args.docs / "performance.md"
    markdown = path.read_text(encoding="utf-8")
    if errors := [record for record in measurements if record.case == "quality"]:
        markdown = _replace_table(markdown, "Accuracy", _format_accuracy_table(errors))
    if timings := [record for record in measurements if record.case != "quality"]:
        summaries = SummarySet(timings)
        second_cpu = (
            SummarySet([record for record in read_measurements(args.second) if record.case != "quality"])
            if args.second
            else None
        )
        markdown = _replace_match(markdown, r"^(Measured on .*)", _describe_conditions(summaries, timings))
        for precision in BASELINE_PRECISIONS:
            markdown = _replace_table(markdown, precision, _format_speed_table(summaries, second_cpu, precision))
        markdown = _replace_table(markdown, "Whole processes", _format_command_table(summaries))
        markdown = _replace_table(markdown, LOWEST_SPEEDUPS_HEADING, _format_lowest_speedups(summaries, second_cpu))
        (args.docs / "benchmark.svg").write_text(render_bar_chart(summaries), encoding="utf-8")
    path.write_text(markdown, encoding="utf-8")


if __name__ == "__main__":
    main()
