"""jagged-serve as a child process, on a free port of the loopback, and a load for it."""

import asyncio
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Server:
    process: subprocess.Popen[str]
    port: int


@contextmanager
def running_server(program: Path, model: Path, *flags: object) -> Iterator[Server]:
    command = [str(part) for part in (program, "--model", model, "--port", 0, *flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            address = process.stdout.readline()
            if not address:
                raise RuntimeError(f"{program} did not start")
            yield Server(process, int(address.rsplit(":", 1)[1]))
        finally:
            process.terminate()


@dataclass
class Load:
    seconds: float
    # For each request.
    answers: list[Any]
    latencies: list[float]


def post_all(port: int, path: str, bodies: list[dict[str, Any]], clients: int) -> Load:
    """Each client sends a request, and waits. They share the server's cores, so do little else."""
    turns = iter(enumerate(map(json.dumps, bodies)))
    answers, latencies = [b""] * len(bodies), [0.0] * len(bodies)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index, body in turns:
            start = time.perf_counter()
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\n\r\n{body}".encode())
            headers = await reader.readuntil(b"\r\n\r\n")
            size = int(headers.split(b"Content-Length:")[1].split()[0])
            answers[index] = await reader.readexactly(size)
            latencies[index] = time.perf_counter() - start
            if b"Connection: close" in headers:
                writer.close()
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.close()

    async def all_clients() -> float:
        start = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        return time.perf_counter() - start

    return Load(asyncio.run(all_clients()), list(map(json.loads, answers)), latencies)
