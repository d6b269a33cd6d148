"""Prints the tables of timings, in Markdown, from the summary.json that gpu-check wrote."""

import argparse
import json
from pathlib import Path

from gpu.report import Card, Result, draw_chart, format_tables
from report import markdown


def format_benchmarks(benchmarks: dict[str, dict[str, float]]) -> str:
    rows = [["jagged-bench", "ms", "TFLOP/s", "GB/s", "of memcpy"]]
    for name, figures in benchmarks.items():
        rate = f"{figures['TFLOP']:.1f}" if "TFLOP" in figures else "-"
        time = f"{figures['seconds'] * 1e3:.4f}"
        rows.append([name, time, rate, f"{figures['GB']:.0f}", f"{figures['of_memcpy']:.0%}"])
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("summary", type=Path)
    parser.add_argument("--notes", action="store_true", help="list each form that was tried")
    parser.add_argument("--chart", type=Path, help="draw attention's speeds to this file")
    options = parser.parse_args()
    try:
        steps = json.loads(options.summary.read_text())["steps"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{options.summary} is no summary of gpu-check: {error!r}")

    figures = {x["name"]: x["figures"] for step in steps for x in step["items"] if "figures" in x}
    # By now a later run of a case, which has more peers, has replaced the earlier.
    compared = [record for record in figures.values() if "result" in record]
    results = [Result(**record["result"]) for record in compared]
    benchmarks = {name: x["benchmark"] for name, x in figures.items() if "benchmark" in x}
    if options.chart and not any(result.group == "attention" for result in results):
        parser.error("the summary has no comparison of attention to draw")
    tables = [format_benchmarks(benchmarks)] if benchmarks else []
    if results:
        card = Card(**compared[0]["card"])
        tables.append(format_tables(card, results, options.notes))
        if options.chart:
            draw_chart(card, results, options.chart)
    print("\n\n".join(tables) or "Nothing was timed.")


if __name__ == "__main__":
    main()
