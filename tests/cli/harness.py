"""Runs the command that $BESPOKE_COMMAND names, with private caches."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import pty
import re
import select
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import gguf_writer
from gguf_writer import Tensor

COMMAND = os.environ["BESPOKE_COMMAND"]
PATIENCE = 120  # seconds
# Compiling is what takes time, so tests that do not need a cold cache share this one.
SHARED_CACHE = tempfile.mkdtemp(prefix="bespoke-cache-")
atexit.register(shutil.rmtree, SHARED_CACHE, ignore_errors=True)

Report = dict[str, Any]
Argument = str | Path


def matmuls_of(report: Report) -> list[Report]:
    return [p for p in report["problems"] if p["operation"] == "matmul"]


def shapes_of(report: Report) -> dict[tuple[str, int, int], int]:
    return {(p["format"], p["rows"], p["cols"]): p["count"] for p in matmuls_of(report)}


def read_terminal(terminal: int, until: bytes | None = None) -> bytes:
    """Reads up to a match of the pattern, or else until the command has closed its end."""
    seen = b""
    with contextlib.suppress(OSError):
        while (
            not (until and re.search(until, seen))
            and select.select([terminal], [], [], PATIENCE)[0]
        ):
            if not (more := os.read(terminal, 4096)):
                break
            seen += more
    return seen


class CommandTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="bespoke test ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.path = self.folder / "my model.gguf"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("BESPOKE_")}
        self.environment["BESPOKE_CACHE"] = SHARED_CACHE
        self.environment["BESPOKE_TIMING_LOCK"] = str(self.folder / "turn")

    def use_cold_cache(self) -> None:
        self.environment["BESPOKE_CACHE"] = str(self.folder / "cache")

    def lose_the_worker(self) -> None:
        self.environment["BESPOKE_WORKER"] = str(self.folder / "absent")

    def model(self, *tensors: Tensor) -> Path:
        return gguf_writer.write(self.path, tensors or [Tensor("blk.0.attn_q.weight")])

    def start(
        self, *arguments: Argument, stdout: int = subprocess.PIPE, stderr: int = subprocess.PIPE
    ) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [COMMAND, *arguments],
            env=self.environment,
            encoding="utf-8",
            stdout=stdout,
            stderr=stderr,
        )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def finish(self, process: subprocess.Popen[str], code: int) -> tuple[str, str]:
        out, errors = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, code, errors)
        # A sanitizer exits with 1, as an expected failure does.
        self.assertNotRegex(errors or "", "Sanitizer|runtime error")
        return out, errors

    def text(self, *arguments: Argument, code: int = 0) -> tuple[str, str]:
        """Returns stdout and stderr."""
        return self.finish(self.start(*arguments), code)

    def report(self, *arguments: Argument, code: int = 0) -> Report:
        report: Report = json.loads(self.text("--json", *arguments, code=code)[0])
        self.assertEqual("error" in report, code != 0)
        return report

    def interrupt(self, number: int, until: bytes, *arguments: Argument) -> tuple[str, bytes]:
        """Signals a command once its bar matches. Returns its JSON and what the terminal got."""
        terminal, other_end = pty.openpty()
        self.addCleanup(os.close, terminal)
        process = self.start(*arguments, "--json", stderr=other_end)
        os.close(other_end)
        seen = read_terminal(terminal, until)
        process.send_signal(number)
        seen += read_terminal(terminal)
        return self.finish(process, 130)[0], seen

    def tune_one_token(self, *arguments: Argument) -> tuple[tuple[Argument, ...], Report]:
        """Returns the command too. A loaded machine needs a larger budget to search at all."""
        for budget in "2", "6", "20":
            command = ("tune", *arguments, "--tokens", "1", "--budget", budget)
            report = self.report(*command)
            if report["measured"] > 1 and all(p["tuned"] for p in report["problems"]):
                break
        return command, report

    def assert_refused(self, words: str, *arguments: Argument, code: int = 1) -> None:
        out, errors = self.text("--json", *arguments, code=code)
        self.assertIn(words, errors)
        self.assertIn(words, json.loads(out)["error"])
