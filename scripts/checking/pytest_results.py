"""A plugin by which pytest prints each result at once, in GoogleTest's words."""

from collections import defaultdict

import pytest

phases: dict[str, list[pytest.TestReport]] = defaultdict(list)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    phases[report.nodeid].append(report)
    if report.when != "teardown":
        return
    reports = phases.pop(report.nodeid)
    outcomes = {phase.outcome for phase in reports}
    word = "FAILED" if "failed" in outcomes else "SKIPPED" if "skipped" in outcomes else "OK"
    milliseconds = 1e3 * sum(phase.duration for phase in reports)
    print("", *(phase.longreprtext for phase in reports if not phase.passed), sep="\n")
    print(f"[ {word} ] {report.nodeid} ({milliseconds:.0f} ms)", flush=True)
