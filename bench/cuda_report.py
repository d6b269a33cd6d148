"""The results, the table and the chart of a comparison on a GPU."""

from dataclasses import dataclass, field
from pathlib import Path

from report import draw_bars, markdown

OURS = ["jagged", "jagged, lengths on the GPU"]
PEERS = ["FlashAttention-2", "cuDNN", "torch.nested"]
COLOURS = ["#0b6fbf", "#7db7e8", "#e08a1e", "#a8511c", "#c4c4c4"]
# For an H100: multiples of FlashAttention-2's speed, and shares of the copy bandwidth.
SPEED_TARGETS = {"sentences": 2.5, "passages": 1.1, "prompts": 1.0, "skewed": 1.2, "decode": 1.0}
BANDWIDTH_TARGETS = {"decode": 0.8}
NO_CAPTURE = "cannot be captured"


class Spoiled(Exception):
    """A form and its failure, after which the process cannot use the GPU."""


@dataclass
class Card:
    name: str
    torch_version: str
    # Bytes read plus bytes written, per second.
    copy_bandwidth: float
    # Operations per second of cuBLAS, on large bfloat16 matrices.
    product_rate: float


@dataclass
class Result:
    workload: str
    flops: float
    useful_bytes: float
    # By contestant, for those that ran and were right.
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def speed(self, name: str, peers: list[str]) -> float | None:
        """As a multiple of the best of these peers'."""
        times = [self.seconds[peer] for peer in peers if peer in self.seconds]
        return min(times) / self.seconds[name] if times else None


def target(result: Result, against_flash: float | None, share: float) -> str:
    verdicts = []
    if (goal := SPEED_TARGETS.get(result.workload)) and against_flash:
        verdicts.append(f"{goal:.1f}x: {'met' if against_flash >= goal else 'missed'}")
    if goal := BANDWIDTH_TARGETS.get(result.workload):
        verdicts.append(f"{goal:.0%} of copy: {'met' if share >= goal else 'missed'}")
    return "; ".join(verdicts)


def format_table(card: Card, results: list[Result], names: list[str]) -> str:
    """Markdown, with the notes below it."""
    rows = [["workload", "contestant", "ms", "TFLOP/s", "of cuBLAS", "GB/s", "of copy"]]
    rows[0] += ["against FA-2", "against the best", "H100 target"]
    for result in results:
        for name in names:
            if name not in result.seconds:
                rows.append([result.workload, name, "failed", *[""] * 7])
                continue
            seconds = result.seconds[name]
            share = result.useful_bytes / seconds / card.copy_bandwidth
            speeds = [result.speed(name, PEERS[:1]), result.speed(name, PEERS)]
            rows.append(
                [
                    result.workload,
                    name,
                    f"{seconds * 1e3:.4f}",
                    f"{result.flops / seconds / 1e12:.1f}",
                    f"{result.flops / seconds / card.product_rate:.0%}",
                    f"{result.useful_bytes / seconds / 1e9:.0f}",
                    f"{share:.0%}",
                    *(f"{speed:.2f}x" if speed else "-" for speed in speeds),
                    target(result, speeds[0], share) if name == OURS[0] else "",
                ]
            )
    heading = (
        f"{card.name}, bfloat16, PyTorch {card.torch_version}; "
        f"cuBLAS reaches {card.product_rate / 1e12:.0f} TFLOP/s, and "
        f"a device copy reads and writes {card.copy_bandwidth / 1e9:.0f} GB/s"
    )
    notes = [f"- {result.workload}, {note}" for result in results for note in result.notes]
    return "\n".join([heading, "", markdown(rows), "", *notes])


def draw_chart(card: Card, results: list[Result], path: Path) -> None:
    draw_bars(
        {r.workload: {n: s for n in r.seconds if (s := r.speed(n, PEERS))} for r in results},
        dict(zip([*OURS, *PEERS], COLOURS, strict=True)),
        f"Attention on an {card.name}: bfloat16, PyTorch {card.torch_version.split('+')[0]}",
        path,
    )
