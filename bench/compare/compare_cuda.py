"""Times jagged beside PyTorch on a GPU, after checking every output."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from gpu.cases import GROUPS, Case, RunOptions, all_cases
from gpu.report import (
    ATTENTION_PEERS,
    COMPILED,
    HUNG,
    NO_CAPTURE,
    Result,
    draw_chart,
    format_tables,
)
from gpu.worker import Worker, WorkerDied
from workloads import add_rounds, make_parser, parse


def compare(
    worker: Worker, case: Case, run_options: RunOptions, skipped_forms: dict[str, str]
) -> Result:
    """Starts again, without the culprit, whenever a form kills the worker.

    `skipped_forms` keeps the forms that would delay the group's other cases too, with reasons.
    """
    from gpu.contest import contest

    failed_forms = dict(skipped_forms)
    while True:
        try:
            result: Result = worker.call(contest, case, run_options, failed_forms)
        except WorkerDied as error:
            form, reason = error.args
            print(f"  {case}, {form or 'setting up'}: {reason}", file=sys.stderr)
            if not form:
                return Result(case.group, case.name, failures=[f"not finished: {reason}"])
            failed_forms[form] = reason
            if reason.startswith((NO_CAPTURE, HUNG)):
                skipped_forms[form] = f"{reason}, on {case.name}"
        else:
            return result


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS, help="in this order")
    parser.add_argument("--cases", nargs="+", help="run only these, as --list names them")
    parser.add_argument("--list", action="store_true", help="print the cases, and stop")
    add_rounds(parser, 11)
    parser.add_argument("--compile", action="store_true", help="add torch.compile to the peers")
    peers = [*ATTENTION_PEERS, "PyTorch", COMPILED]
    parser.add_argument("--peers", nargs="*", choices=peers, help="time only these")
    parser.add_argument("--peers-only", action="store_true", help="do not import jagged")
    parser.add_argument("--json", action="store_true", help="print a line for each case, no table")
    parser.add_argument("--chart", type=Path, help="draw attention's speeds to this file")
    options, workloads = parse(parser, "cuda")
    cases = [c for group in options.groups for c in all_cases(workloads) if c.group == group]
    if options.cases:
        if not set(options.cases) <= set(map(str, cases)):
            parser.error(f"--cases takes {', '.join(map(str, cases))}")
        cases = [case for case in cases if str(case) in options.cases]
    if not cases:
        parser.error("there must be at least one case")
    if options.list:
        print(*cases, sep="\n")
        return

    from gpu.contest import measure_card

    run_options = RunOptions(not options.peers_only, options.peers, options.compile, options.rounds)
    skipped_forms: dict[str, dict[str, str]] = {group: {} for group in GROUPS}
    results = []
    worker = Worker()
    try:
        card = worker.call(measure_card)
        for case in cases:
            results.append(result := compare(worker, case, run_options, skipped_forms[case.group]))
            if options.json:
                record = {"case": str(case), "card": asdict(card), "result": asdict(result)}
                print(json.dumps(record), flush=True)
            else:
                times = (f"{n} {s * 1e3:.4f} ms" for n, s in result.seconds.items() if s)
                print(f"{case}: {', '.join(times)}", file=sys.stderr)
    except WorkerDied as error:
        sys.exit(f"compare_cuda: {error.args[1]}")
    finally:
        worker.stop()
    if not options.json:
        print(format_tables(card, results), flush=True)
    if options.chart and any(case.group == "attention" for case in cases):
        draw_chart(card, results, options.chart)
    if failed := [str(case) for case, r in zip(cases, results, strict=True) if r.failures]:
        sys.exit(f"compare_cuda: failed on {', '.join(failed)}; see the notes")


if __name__ == "__main__":
    main()
