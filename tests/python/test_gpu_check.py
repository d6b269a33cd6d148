"""gpu-check, with scripts in place of the programs that need a GPU or a compiler."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpu_check
from checking import build, host, process
from checking.programs import GoogleBenchmark, GoogleTest, Pytest
from checking.steps import Suite

# A test's name says what it does. After a fault, every later test of the process fails.
GOOGLETEST = """
import fnmatch, os, pathlib, sys, time
flags = dict(x.partition("=")[::2] for x in sys.argv[1:])
pattern = flags.get("--gtest_filter") or open(flags["--gtest_flagfile"]).read().split("=")[1]
wanted, unwanted = (x.split(":") for x in pattern.strip().partition("-")[::2])
def matches(name, patterns): return any(fnmatch.fnmatch(name, p) for p in patterns)
names = [n for n in NAMES if matches(n, wanted) and not matches(n, unwanted)]
if "--gtest_list_tests" in flags:
    print("Running main() from gtest_main.cc")
    for name in names: print(name.replace(".", ".\\n  "), " # GetParam() = 56-byte object <00>")
    sys.exit()
with open(pathlib.Path(__file__).with_name("processes"), "a") as file: print(*names, file=file)
faulted = failed = False
for name in names:
    print("[ RUN      ]", name, flush=True)
    faulted |= "Fault" in name
    if "Crash" in name: os.abort()
    if "Hang" in name: time.sleep(600)
    if "Slow" in name: time.sleep(1.5)
    if "Race" in name: print("========= Error: Race reported between Write access")
    if faulted or "Product" in name:
        failed = True
        print("x.cpp:1: Failure\\n", "an illegal memory access" if faulted else "without cuBLAS")
        print(f"[  FAILED  ] {name}, where GetParam() = 56-byte object <00> (1 ms)", flush=True)
    else:
        print("[  SKIPPED ]" if "Skip" in name else "[       OK ]", name, "(0 ms)", flush=True)
sys.exit(failed or any("BadExit" in name for name in names))
"""
# It misses whatever MISSING names, in CMake's words.
CMAKE = """
import os, pathlib, sys, time
missing, given = os.environ["MISSING"], " ".join(sys.argv)
def fail(where, what): sys.exit(f"CMake Error at {where} (find_package):\\n  Could NOT find {what}")
if "--build" in given:
    print("[1/2] Building", flush=True)
    if "time" in missing: time.sleep(600)
    if "code" in missing: sys.exit("FAILED: x.o\\nx.cpp:1: error: no")
    folder = pathlib.Path(sys.argv[2])
    (folder / "python").mkdir(parents=True, exist_ok=True)
    if "_core" in given: (folder / "python" / MODULE).touch()
else:
    print("-- Unable to find cublas_v2.h")
    if "compiler" in missing: fail("CMakeLists.txt:2", "a compiler")
    if "cuBLAS" in missing and "CUBLAS=ON" in given and "-DCUBLAS_INCLUDE_DIR" not in given:
        fail("cmake/cuda.cmake:54", "cublasLt.h")
    if "Python" in missing and "PYTHON=ON" in given:
        fail("FindPython.cmake:1", "Python\\nCall Stack:\\n  python/CMakeLists.txt:1")
"""


class Host:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.logs = folder / "logs"
        self.tests = folder / "build/tests/jagged-tests"
        self.monkeypatch = monkeypatch
        self.has_gpu("NVIDIA card, 9.0")
        self.script("bin/compute-sanitizer", 'while [ ! -f "$1" ]; do shift; done; exec "$@"')
        self.python_script("bin/cmake", f"MODULE = {build.MODULE_NAME!r}\n{CMAKE}")
        monkeypatch.setenv("PATH", str(folder / "bin"))
        monkeypatch.setattr(gpu_check, "BUILD", folder / "build")
        monkeypatch.setattr(gpu_check, "prepare_environment", lambda site: None)
        monkeypatch.setattr(gpu_check, "load_pytorch", lambda until: None)
        monkeypatch.setattr(signal, "signal", lambda *arguments: None)

    def script(self, name, text, interpreter="/bin/sh"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!{interpreter}\n{text}\n")
        path.chmod(0o755)
        return path

    def python_script(self, name, text):
        return self.script(name, text, f"{sys.executable} -S")

    def has_gpu(self, listing):
        self.script("bin/nvidia-smi", f"echo '{listing}'")

    def has_tests(self, *names):
        self.python_script(self.tests, f"NAMES = {names!r}\n{GOOGLETEST}")

    def processes(self):
        return [x.split() for x in self.tests.with_name("processes").read_text().splitlines()]

    def check(self, *arguments):
        self.monkeypatch.setattr(sys, "argv", ["gpu_check", "--logs", str(self.logs), *arguments])
        with pytest.raises(SystemExit) as end:
            gpu_check.main()
        return end.value.code

    def steps(self):
        return {x["name"]: x for x in json.loads((self.logs / "summary.json").read_text())["steps"]}

    def advance(self, program, seconds=100, **options):
        suite = Suite("test", "suite", program=program, share=1, **options)
        suite.advance(self.folder / "log", time.monotonic() + seconds, lambda: None)
        return suite


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


def verdicts(suite):
    return [outcome.verdict for outcome in suite.outcomes]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize(
    ("name", "detail"),
    [
        ("Fault", "an illegal memory access"),
        ("Crash", "signal 6"),
        ("Hang", "no result in 3 s"),
        ("Race", "Race reported"),
    ],
)
def test_a_new_process_runs_the_tests_after_a_failure(machine, name, detail):
    machine.has_tests("S.First", f"S.{name}", "S.Next", "S.Skip")
    suite = machine.advance(GoogleTest(machine.tests, "*"), limit=3)
    assert verdicts(suite) == ["passed", "failed", "passed", "skipped"]
    assert detail in suite.outcomes[1].detail
    assert machine.processes()[1:] == [["S.Next", "S.Skip"]]


def test_products_without_cublas_are_skipped_and_cost_no_restart(machine):
    machine.has_tests("S.Product", "S.Next")
    suite = machine.advance(GoogleTest(machine.tests, "*"))
    assert (verdicts(suite), len(machine.processes())) == (["skipped", "passed"], 1)


def test_a_bad_exit_after_passing_tests_is_a_failure(machine):
    machine.has_tests("S.BadExit")
    assert verdicts(machine.advance(GoogleTest(machine.tests, "*"))) == ["passed", "failed"]


def test_a_program_that_only_crashes_is_given_up(machine):
    machine.has_tests(*(f"S.Crash{i}" for i in range(50)))
    suite = machine.advance(GoogleTest(machine.tests, "*"))
    assert "gave no result" in suite.problem
    assert len(suite.pending) > 40


def test_repeats_go_last(machine):
    machine.has_tests("S.A/Cuda", "S.A/Again", "S.B/Cuda", "S.B/Again")
    machine.advance(GoogleTest(machine.tests, "*"), repeats="Again")
    assert machine.processes() == [["S.A/Cuda", "S.B/Cuda"], ["S.A/Again", "S.B/Again"]]


def test_a_slow_step_waits_for_the_others_and_then_finishes(machine):
    machine.has_tests("A.Slow", "A.Quick", "B.Quick")
    suites = [
        Suite("test", name, program=GoogleTest(machine.tests, f"{name}.*"), share=share)
        for name, share in (("A", 1), ("B", 100))
    ]
    summary = gpu_check.Summary(machine.folder, time.monotonic(), None)
    gpu_check.work_through(suites, machine.folder, time.monotonic() + 100, summary)
    assert [suite.verdict for suite in suites] == ["passed", "passed"]
    assert machine.processes()[-1] == ["A.Slow"]


def test_pytest_is_restarted_too(machine, monkeypatch):
    (machine.folder / "test_it.py").write_text(
        "import os, pytest\n"
        "spoiled = []\n"
        "def test_fault(): spoiled.append(1); raise RuntimeError('an illegal instruction')\n"
        "@pytest.mark.parametrize('x', ['a b'])\n"
        "def test_next(x): assert not spoiled\n"
        "def test_skip(): pytest.skip('one GPU')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(process.ROOT / "scripts"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(process, "ROOT", machine.folder)
    suite = machine.advance(Pytest(sys.executable, "test_it.py"))
    assert verdicts(suite) == ["failed", "passed", "skipped"]
    assert "an illegal instruction" in suite.outcomes[0].detail
    assert "one GPU" in suite.outcomes[2].detail


def test_a_benchmark_gives_its_figures():
    program, suffix = GoogleBenchmark(Path("bench"), "."), "/iterations:5/manual_time"
    line = f"copy/a{suffix}   191 us   12042 us   5 GB=1.9k/s TFLOP=950.5m/s of_memcpy=0.67"
    figures = {"seconds": 191e-6, "GB": 1900, "TFLOP": 0.9505, "of_memcpy": 0.67}
    assert program.outcome([line]).figures["benchmark"] == pytest.approx(figures)
    assert program.outcome([f"copy/a{suffix} ERROR OCCURRED: 'no memory'"]).verdict == "failed"


def test_hopper_kernels_have_processes_of_their_own(machine):
    machine.has_tests("CudaKernels.A/Cuda", "CudaKernels.Fault/CudaHopper")
    assert machine.check("sanitize") == 1
    found = {name: step["verdict"] for name, step in machine.steps().items()}
    assert found == {
        "memcheck": "passed",
        "Hopper memcheck": "failed",
        "racecheck": "passed",
        "Hopper racecheck": "failed",
    }
    assert "an illegal memory access" in (machine.logs / "summary.md").read_text()


def test_another_card_skips_the_hopper_kernels(machine, capsys):
    machine.has_gpu("NVIDIA card, 8.6")
    machine.has_tests("CudaKernels.A/Cuda", "CudaKernels.Fault/CudaHopper")
    assert machine.check("sanitize") == 0
    assert "skipped    the GPU is no Hopper" in capsys.readouterr().out


def test_a_run_that_skips_everything_does_not_pass(machine):
    machine.has_tests("CudaKernels.A/Cuda")
    (machine.folder / "bin/compute-sanitizer").unlink()
    assert machine.check("sanitize") == 3
    assert "not on the PATH" in machine.steps()["memcheck"]["note"]


@pytest.mark.parametrize(
    ("prepare", "problem"),
    [
        (lambda machine: machine.has_gpu("No devices were found"), "there is no GPU"),
        (lambda machine: None, "jagged-tests has not been built"),
        (lambda machine: machine.has_tests("Other.A"), "nothing matches"),
    ],
)
def test_a_step_that_cannot_run_fails(machine, prepare, problem):
    prepare(machine)
    assert machine.check("sanitize") == 1
    assert problem in machine.steps()["memcheck"]["problem"]


def test_the_deadline_leaves_a_summary_of_what_was_reached(machine):
    machine.has_tests("CudaKernels.A/Cuda", "CudaKernels.Hang/Cuda", "CudaKernels.B/Cuda")
    begun = time.monotonic()
    assert machine.check("sanitize", "--deadline", "6") == 3
    assert time.monotonic() - begun < 12
    steps = machine.steps()
    assert steps["memcheck"]["items"] == [{"name": "CudaKernels.A/Cuda", "verdict": "passed"}]
    assert steps["memcheck"]["not_reached"] == ["CudaKernels.Hang/Cuda", "CudaKernels.B/Cuda"]
    assert steps["racecheck"]["verdict"] == "unfinished"
    assert sorted(os.listdir(machine.logs)) == ["sanitize.log", "summary.json", "summary.md"]


def test_the_deadline_includes_the_build(machine, monkeypatch):
    monkeypatch.setenv("MISSING", "time")
    assert machine.check("--deadline", "4") == 3
    assert machine.steps()["build"]["verdict"] == "unfinished"
    assert "[1/2] Building" in (machine.logs / "build.log").read_text()


@pytest.mark.parametrize("launcher", ["", "/usr/bin/setsid"])
def test_a_timeout_ends_the_children_too(machine, launcher):
    parent = machine.script("parent", f"trap '' TERM; {launcher} /bin/sleep 600 & printf $!; wait")
    with pytest.raises(TimeoutError):
        process.run([parent], machine.folder / "log", time.monotonic() + 1)
    status = Path("/proc", (machine.folder / "log").read_text().split()[-1], "cmdline")
    assert eventually(lambda: not status.exists() or not status.read_bytes())


def test_logs_come_at_once_and_a_signal_leaves_a_summary(machine):
    machine.has_tests("CudaKernels.A/Cuda", "CudaKernels.Hang/Cuda")
    code = f"import gpu_check as g; g.BUILD = g.Path('{machine.folder}/build'); g.main()"
    command = [sys.executable, "-c", code, "sanitize", "--logs", machine.logs]
    log = machine.logs / "sanitize.log"
    with subprocess.Popen(command, cwd=process.ROOT / "scripts") as run:
        is_logged = eventually(lambda: log.exists() and "] CudaKernels.Hang" in log.read_text())
        run.terminate()
    assert is_logged
    assert run.returncode == 3
    assert len(machine.steps()["memcheck"]["items"]) == 1


@pytest.mark.parametrize(
    ("missing", "has_wheel", "note"),
    [
        ("", False, ""),
        ("cuBLAS", True, "cuBLAS is from NVIDIA's wheel"),
        ("cuBLAS", False, "without cuBLAS"),
        ("Python", False, "without the module"),
        ("cuBLAS Python", False, "header is missing; without the module"),
    ],
)
def test_a_missing_part_costs_only_itself(machine, monkeypatch, missing, has_wheel, note):
    monkeypatch.setenv("MISSING", missing)
    for name in ("cublasLt.h", "cuda_runtime.h"):
        machine.script(f"nvidia/cu13/include/{name}", "")
    wheel = machine.folder / "nvidia/cu13" if has_wheel else None
    monkeypatch.setattr(build, "find_cublas_wheel", lambda: wheel)
    assert machine.check("build") == 0
    found = machine.steps()["build"]["note"]
    assert note in found
    assert ("cuBLAS" in found) == ("cuBLAS" in missing)
    assert build.Products(machine.folder / "build").module.exists() == ("Python" not in missing)
    borrowed = [path.name for path in machine.folder.glob("build/cublas/*")]
    assert borrowed == ["cublasLt.h"] * has_wheel


@pytest.mark.parametrize(("missing", "problem"), [("compiler", "a compiler"), ("code", "x.cpp:1")])
def test_a_failed_build_leaves_no_stale_programs(machine, monkeypatch, missing, problem):
    monkeypatch.setenv("MISSING", missing)
    machine.has_tests("CudaKernels.A/Cuda")
    assert machine.check() == 1
    steps = machine.steps()
    assert problem in steps["build"]["problem"]
    assert "has not been built" in steps["kernels"]["problem"]
    assert steps["Python"]["verdict"] == "skipped"


def test_the_wheel_of_cublas_is_found(machine, monkeypatch):
    machine.script("site/nvidia/cu13/include/cublasLt.h", "")
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.setattr(sys, "path", [str(machine.folder / "site")])
    assert host.find_cublas_wheel() == machine.folder / "site/nvidia/cu13"
