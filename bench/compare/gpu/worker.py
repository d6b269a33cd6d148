"""The process that uses the GPU. Any error ends it, as CUDA is unusable after a fault."""

from collections.abc import Callable
from multiprocessing import get_context
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from gpu.report import COMPILED, HUNG, describe

# Seconds that one form may be silent for.
PATIENCE = 25.0
COMPILING_PATIENCE = 120.0

# Tells the parent which form is about to run, or "" for none.
Announce = Callable[[str], None]


class WorkerDied(Exception):
    """The form that was running when the worker ended, or "", and the reason."""


def serve(connection: Connection, inherited: Connection) -> None:
    # Or the worker would outlive a parent that was killed.
    inherited.close()
    try:
        while True:
            function, arguments = connection.recv()
            result = function(*arguments, lambda form: connection.send(("form", form)))
            connection.send(("result", result))
    except EOFError:
        pass
    except Exception as error:
        connection.send(("error", describe(error)))
        raise


class Worker:
    """Forked, so that a restart does not import PyTorch again. The parent must not use CUDA."""

    def __init__(self) -> None:
        self.running: tuple[BaseProcess, Connection] | None = None

    def stop(self) -> None:
        if self.running:
            process, connection = self.running
            # An error's traceback is still on its way out.
            connection.close()
            process.join(1)
            process.kill()
            process.join(10)
            self.running = None

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:  # noqa: ANN401
        """Gives `function` the arguments and an Announce."""
        if self.running is None:
            fork = get_context("fork")
            ours, theirs = fork.Pipe()
            self.running = fork.Process(target=serve, args=(theirs, ours)), ours
            self.running[0].start()
            theirs.close()
        connection = self.running[1]
        connection.send((function, arguments))
        kind, content, form = "form", "", ""
        while kind == "form":
            form = content
            patience = PATIENCE if form and not form.startswith(COMPILED) else COMPILING_PATIENCE
            try:
                kind, content = connection.recv() if connection.poll(patience) else ("error", HUNG)
            except EOFError:
                kind, content = "error", "it ended the process"
        if kind == "result":
            return content
        self.stop()
        raise WorkerDied(form, content)
