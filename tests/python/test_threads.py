"""The default threads, in processes of their own."""

import os
import subprocess
import sys

import pytest


def printed(code, **environment):
    inherited = {name: text for name, text in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-c", f"import os, jagged\n{code}"]
    return subprocess.check_output(
        command, env=inherited | environment, text=True, timeout=30
    ).split()


@pytest.mark.parametrize(("asked", "expected"), [("3", 3), (" 3,1", 3), ("", None), ("0", None)])
def test_all_cores_are_the_default(asked, expected):
    found = printed(
        "print(jagged.get_num_threads(), jagged.Context().threads())", OMP_NUM_THREADS=asked
    )
    assert found == [str(expected or len(os.sched_getaffinity(0)))] * 2


def test_threads_start_when_needed_and_again_in_a_forked_worker():
    code = """
def work():
    before = len(os.listdir("/proc/self/task"))
    total = int(jagged.arange(1 << 21).sum())
    print(total == (1 << 41) - (1 << 20), len(os.listdir("/proc/self/task")) - before, flush=True)

import numpy
jagged.set_num_threads(4)
work()
if os.fork() == 0:
    work()
    work()
else:
    print(os.wait()[1])
"""
    assert printed(code) == ["True", "3", "True", "3", "True", "0", "0"]


# Each would take many minutes, and so meet the timeout, if it went on.
LONG_CALLS = [
    "jagged.conv1d(x[:, :, 0], jagged.ones([64, 1, 1 << 16]), groups=64)",
    "jagged.scaled_dot_product_attention(x, x, x)",
    "jagged.compile(lambda x: jagged.maxsim(x[:, :, 0], x[:, :, 1]))(x)",
]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_ends_a_long_operation(call, threads):
    code = f"""
import signal
jagged.set_num_threads({threads})
x = jagged.from_dense(jagged.ones([1, 1, 1, 64]).expand(1, 1 << 20, 2, 64))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    {call}
except KeyboardInterrupt:
    print(jagged.arange(1 << 21).max())
"""
    assert printed(code)[-1] == str((1 << 21) - 1)
