"""The results, the targets, the tables and the chart of a comparison on a GPU."""

from dataclasses import dataclass, field
from pathlib import Path

from report import draw_bars, markdown

JAGGED = "jagged"
HOPPER = "jagged, Hopper"
GPU_LENGTHS = "jagged, lengths on the GPU"
OURS = [JAGGED, HOPPER, GPU_LENGTHS]
FLASH = "FlashAttention-2"
DETERMINISTIC = "FlashAttention-2, deterministic"
PADDED = "PyTorch, padded"
COMPILED = "torch.compile"
FLEX = f"{COMPILED}, FlexAttention"
ATTENTION_PEERS = [FLASH, "cuDNN", "torch.nested"]
COLOURS = ["#0b6fbf", "#0a3d66", "#7db7e8", "#e08a1e", "#a8511c", "#c4c4c4"]
NO_CAPTURE = "cannot be captured"
HUNG = "it hung"


@dataclass
class Target:
    """A multiple of the speed of the fastest of `peers`, or else a share of the copy bandwidth."""

    goal: float
    peers: tuple[str, ...] = ()


# For an H100, by case or else by group.
TARGETS = {
    "attention/sentences": Target(8, (FLASH,)),
    "attention/passages": Target(1.6, (FLASH,)),
    "attention/skewed": Target(1.5, (FLASH,)),
    "attention/prompts": Target(1.3, (FLASH,)),
    "attention/decode": Target(0.9),
    "backward": Target(1, (DETERMINISTIC,)),
    "norms": Target(0.8),
    # A launch takes longer than moving so few bytes.
    "norms/rms_norm-8192-16-rows": None,
    "bert/sentences": Target(2, (PADDED, f"{COMPILED}, padded")),
}


def describe(error: BaseException) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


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
    group: str
    name: str
    flops: float = 0
    useful_bytes: float = 0
    # By contestant; None if it failed.
    seconds: dict[str, float | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # jagged's, or the whole case's. A peer's is only a note.
    failures: list[str] = field(default_factory=list)

    @property
    def peers(self) -> list[str]:
        return [name for name in self.seconds if name not in OURS]

    def speed(self, name: str, peers: list[str]) -> float | None:
        """As a multiple of the best of these peers'."""
        times = [time for peer in peers if (time := self.seconds.get(peer))]
        own = self.seconds.get(name)
        return min(times) / own if times and own else None

    def share_of_copy(self, name: str, card: Card) -> float | None:
        own = self.seconds.get(name)
        return self.useful_bytes / own / card.copy_bandwidth if own else None


def judge(result: Result, name: str, card: Card) -> str:
    target = TARGETS.get(f"{result.group}/{result.name}", TARGETS.get(result.group))
    if target is None or name == GPU_LENGTHS:
        return ""
    if target.peers:
        found, form = result.speed(name, list(target.peers)), "{:.2f}x"
    else:
        found, form = result.share_of_copy(name, card), "{:.1%}"
    if found is None:
        return "not judged"
    verdict = "met" if found >= target.goal else "missed"
    return f"{form.format(found)} of {form.format(target.goal)}: {verdict}"


def format_group(card: Card, results: list[Result]) -> str:
    """A row for each of jagged's entries, with the peers' times beside it."""
    peers = list(dict.fromkeys(peer for result in results for peer in result.peers))
    rows = [[results[0].group, "kernels", "ms", "TFLOP/s", "of cuBLAS", "of copy", *peers]]
    rows[0] += ["against the best", "H100 target"]

    def time(result: Result, name: str) -> str:
        seconds = result.seconds.get(name)
        return f"{seconds * 1e3:.4f}" if seconds else "failed" if name in result.seconds else "-"

    for result in results:
        for name in [name for name in OURS if name in result.seconds] or [JAGGED]:
            own, share = result.seconds.get(name), result.share_of_copy(name, card)
            rate = result.flops / own if own else 0
            speed = result.speed(name, peers)
            rows.append(
                [
                    result.name,
                    name.partition(", ")[2] or "portable",
                    time(result, name),
                    f"{rate / 1e12:.1f}" if rate else "-",
                    f"{rate / card.product_rate:.0%}" if rate else "-",
                    f"{share:.0%}" if share else "-",
                    *(time(result, peer) for peer in peers),
                    f"{speed:.2f}x" if speed else "-",
                    judge(result, name, card),
                ]
            )
    return markdown(rows)


def format_tables(card: Card, results: list[Result], with_notes: bool = True) -> str:
    """Markdown: a table for each group."""
    parts = [
        f"{card.name}, bfloat16, PyTorch {card.torch_version}. Times are in milliseconds. "
        f"cuBLAS reaches {card.product_rate / 1e12:.0f} TFLOP/s, and "
        f"a device copy reads and writes {card.copy_bandwidth / 1e9:.0f} GB/s."
    ]
    for group in dict.fromkeys(result.group for result in results):
        members = [result for result in results if result.group == group]
        parts.append(format_group(card, members))
        notes = [f"- {r.name}, {note}" for r in members for note in r.failures + r.notes]
        if with_notes and notes:
            parts.append("\n".join(notes))
    return "\n\n".join(parts)


def draw_chart(card: Card, results: list[Result], path: Path) -> None:
    speeds = {
        r.name: {name: speed for name in r.seconds if (speed := r.speed(name, r.peers))}
        for r in results
        if r.group == "attention"
    }
    draw_bars(
        speeds,
        dict(zip([*OURS, *ATTENTION_PEERS], COLOURS, strict=True)),
        f"Attention on an {card.name}: bfloat16, PyTorch {card.torch_version.split('+')[0]}",
        path,
    )
