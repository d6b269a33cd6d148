"""The table and the chart of a comparison."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

PEERS = ["loop", "buckets", "padded", "torch.nested"]
ONE_THREAD = "one thread"
HALVES = ["float16", "bfloat16"]
COLOURS = ["#0b6fbf", "#e08a1e", "#a8511c", "#8d8d8d", "#c4c4c4"]


def cold(contestant: str) -> str:
    return f"{contestant}, cold"


@dataclass
class Result:
    workload: str
    threads: int
    flops: float
    useful_bytes: float
    # The machine's, per second, from the same turns.
    fma_peak: float = math.nan
    read_bandwidth: float = math.nan
    # By contestant: "jagged", its other forms, and each peer that ran.
    seconds: dict[str, float] = field(default_factory=dict)
    # By peer: its fastest variant, or why it did not run.
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def best_peer(self) -> str:
        return min((peer for peer in PEERS if peer in self.seconds), key=self.seconds.__getitem__)

    def speed(self, name: str) -> float:
        """As a multiple of the best peer's."""
        return self.seconds[self.best_peer] / self.seconds[name]

    @property
    def cold_speed(self) -> float:
        """jagged's in one call after a pause, as a multiple of the best peer's in such a call."""
        best = min(self.seconds.get(cold(peer), math.inf) for peer in PEERS)
        return best / self.seconds[cold("jagged")]


def markdown(rows: list[list[str]], left: Container[int] = ()) -> str:
    """A table whose first row is its heading. Columns not in `left` are aligned right."""
    columns = []
    for index, cells in enumerate(zip(*rows, strict=True)):
        width = max(map(len, cells))
        pad, end = (str.ljust, "-") if index in left else (str.rjust, ":")
        heading, *body = (pad(cell, width) for cell in cells)
        columns.append([heading, "-" * (width - 1) + end, *body])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def format_ceilings(results: list[Result]) -> str:
    """jagged's shares of the machine's ceilings, and its gains from threads and from 16 bits."""
    heading = ["workload", "threads", "GFLOP/s", "FMA peak", "share", "GB/s", "reading", "share"]
    rows = [[*heading, f"against {ONE_THREAD}", *(f"{x} speed-up" for x in HALVES)]]
    for result in results:
        seconds, ours = result.seconds, result.seconds["jagged"]
        flops, bandwidth = result.flops / ours, result.useful_bytes / ours
        rows.append(
            [
                result.workload,
                str(result.threads),
                f"{flops / 1e9:.0f}",
                f"{result.fma_peak / 1e9:.0f}",
                f"{flops / result.fma_peak:.0%}",
                f"{bandwidth / 1e9:.1f}",
                f"{result.read_bandwidth / 1e9:.1f}",
                f"{bandwidth / result.read_bandwidth:.0%}",
                f"{seconds[ONE_THREAD] / ours:.2f}x" if ONE_THREAD in seconds else "-",
                *(f"{ours / seconds[name]:.2f}x" if name in seconds else "-" for name in HALVES),
            ]
        )
    return markdown(rows)


def format_table(results: list[Result]) -> str:
    """Markdown: the peers, the ceilings, and the notes."""
    rows = [
        [
            "workload",
            "threads",
            "jagged",
            *PEERS,
            "against the best",
            "cold",
            "cold, against the best",
        ]
    ]
    notes = []
    for result in results:
        rows.append(
            [
                result.workload,
                str(result.threads),
                f"{result.seconds['jagged'] * 1e3:.2f}",
                *(f"{result.seconds[p] * 1e3:.2f}" if p in result.seconds else "-" for p in PEERS),
                f"{result.speed('jagged'):.2f}x",
                f"{result.seconds[cold('jagged')] * 1e3:.2f}",
                f"{result.cold_speed:.2f}x",
            ]
        )
        notes += [
            f"- {result.workload}, {result.threads} thread(s), {peer}: {result.notes[peer]}"
            for peer in PEERS
            if peer == result.best_peer or peer not in result.seconds
        ]
    tables = [markdown(rows), "", format_ceilings(results), ""]
    return "\n".join([*tables, "The best peer, and any that did not run:", *notes])


def draw_bars(
    speeds: dict[str, dict[str, float]], colours: dict[str, str], title: str, path: Path
) -> None:
    """`speeds` is by workload and then by contestant; `colours` lists the contestants."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    width = 0.85 / len(colours)
    for slot, (name, colour) in enumerate(colours.items()):
        bars = axes.bar(
            [i + (slot - (len(colours) - 1) / 2) * width for i in range(len(speeds))],
            [row.get(name, 0) for row in speeds.values()],
            width,
            color=colour,
            label=name if name.startswith(("jagged", "torch")) else f"PyTorch, {name}",
        )
        labels = [f"{row[name]:.2f}" if name in row else "n/a" for row in speeds.values()]
        axes.bar_label(bars, labels, fontsize=7.5, fontweight="bold" if slot == 0 else "normal")
    axes.set_xticks(range(len(speeds)), list(speeds))
    axes.set_ylabel("speed (best of PyTorch = 1)")
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, fontsize=9)
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "jagged"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw_chart(results: list[Result], torch_version: str, path: Path) -> None:
    draw_bars(
        {r.workload: {name: r.speed(name) for name in r.seconds} for r in results},
        dict(zip(["jagged", *PEERS], COLOURS, strict=True)),
        f"Attention on the CPU: float32, {results[0].threads} thread(s), "
        f"PyTorch {torch_version.split('+')[0]}",
        path,
    )
