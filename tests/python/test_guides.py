"""Follows each guide as a reader would, from an install, and checks what it says is printed."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from model_support import BUILD

GUIDES = sorted((Path(__file__).parents[2] / "docs/guides").glob("*.md"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("install")
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", prefix], check=True, capture_output=True
    )
    return os.environ | {
        "PATH": f"{prefix}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig"))),
        "no_proxy": "127.0.0.1",
    }


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_prints_what_it_shows(guide, environment, tmp_path):
    page = guide.read_text().replace("8080", str(free_port()))
    script, shown, file = (
        ["set -e; trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT"],
        [],
        None,
    )
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            script.append(block)
        elif language == "text":
            shown.append(block.rstrip())
        else:
            # A block that names no file goes on with the last one.
            named = re.match(r"(?:#|//) (\w+\.\w+)\n", block)
            file = tmp_path / named[1] if named else file
            with file.open("a") as source:
                source.write(block)
    command = ["bash", "-c", "\n".join(script)]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert shown
    assert re.search(".*".join(map(re.escape, shown)), process.stdout, re.DOTALL), process.stdout
