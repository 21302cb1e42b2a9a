"""bespoke cache, and tune in shards or for pending problems."""

from __future__ import annotations

import contextlib
import functools
import getpass
import http.server
import os
import random
import socket
import sqlite3
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

import gguf_writer
from gguf_writer import Tensor
from harness import COMMAND, SHARED_CACHE, CommandTest, Report

SMALL = ("--format", "q8_0", "--shape", "64x256")
SLURM_EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "slurm-tune.sh"
SBATCH = """#!/bin/sh -e
log=${5#--output=}
shift 5
for task in 1 2; do
    SLURM_ARRAY_TASK_ID=$task SLURM_ARRAY_TASK_COUNT=2 "$@" >"${log%/*}/$task.log"
done
"""


def keys(problems: list[Report]) -> list[tuple[Any, ...]]:
    return sorted((p["format"], p["rows"], p["cols"], p["tokens"]) for p in problems)


def run_sql(file: Path, statement: str) -> list[Any]:
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        return db.execute(statement).fetchall()


class SharingTest(CommandTest):
    """Each test starts with no choices, but with the kernels that earlier ones compiled."""

    def setUp(self) -> None:
        super().setUp()
        self.db = Path(SHARED_CACHE) / "tuning.db"
        self.db.unlink(missing_ok=True)
        self.export = self.folder / "fleet winners.db"

    def pretend_to_tune(self, *arguments: str | Path) -> None:
        self.report("tune", "--budget", "0", *arguments)
        run_sql(self.db, "UPDATE choices SET seconds = 1, default_seconds = 2, effort = 60")

    def choices(self, *arguments: str | Path) -> list[Report]:
        choices: list[Report] = self.report("cache", "list", *arguments)["choices"]
        return choices


class Cache(SharingTest):
    def test_filters_by_device_and_model(self) -> None:
        model = self.model(Tensor("w", (64, 8)))
        self.pretend_to_tune(model)
        buckets = len(self.choices())
        self.pretend_to_tune(*SMALL)
        run_sql(self.db, "UPDATE choices SET device = 'Maker''s 100% Chip' WHERE bucket = 1")
        self.assertEqual(len(self.choices("--device", "cpu")), 2 * buckets - 2)
        self.assertEqual(len(self.choices("--device", "'S 100% c")), 2)
        self.assertEqual(len(self.choices("--device", "M%p")), 0)
        self.assertEqual({c["rows"] for c in self.choices("--model", model)}, {8})
        self.assert_refused("did you mean --model", "cache", "list", model, code=2)
        both = ("--device", "cpu", "--model", model)
        self.assertEqual(self.report("cache", "export", self.export, *both)["changed"], buckets - 1)
        self.assertEqual(self.report("cache", "prune", *both)["changed"], buckets - 1)
        self.assertEqual(len(self.choices()), buckets + 1)
        self.assertEqual(
            self.report("cache", "import", self.export, "--device", "Maker")["count"], 0
        )
        self.assertIn(f"new or better: {buckets - 1}", self.text("cache", "import", self.export)[0])
        self.assertRegex(self.text("cache", "list")[0], r"q8_0 +8x64 .* 2\.00x +imported +ready")

    def test_an_export_names_nobody_and_leaves_out_doubtful_rows(self) -> None:
        self.pretend_to_tune(self.model())
        count = len(self.choices())
        run_sql(self.db, "UPDATE choices SET provisional = 1 WHERE bucket = 1")
        run_sql(self.db, "UPDATE choices SET seconds = 0, effort = 0 WHERE bucket = 2")
        out, _ = self.text("cache", "export", self.export)
        self.assertRegex(out, rf"exported: {count - 2}\.\n.*disturbed.*\n.*--pending")
        texts = {
            str(value) for row in run_sql(self.export, "SELECT * FROM choices") for value in row
        }
        words = {word for text in texts for word in text.replace("/", " / ").split()}
        self.assertFalse(words & {getpass.getuser(), socket.gethostname(), "/"})
        self.assertLess(self.export.stat().st_size, 32768)

    def test_foreign_text_cannot_drive_the_terminal(self) -> None:
        self.pretend_to_tune(self.model())
        run_sql(self.db, "UPDATE choices SET format = CAST(x'9b32ff' AS TEXT), device = char(155)")
        self.assertIn(r"\x9b2\xff", self.text("cache", "list")[0])

    def test_verify_fails_on_damage(self) -> None:
        self.pretend_to_tune(self.model())
        self.assertIn("none is invalid", self.text("cache", "verify")[0])
        run_sql(self.db, "UPDATE choices SET knobs = 'rubbish' WHERE bucket = 1")
        self.assertEqual(len(self.report("cache", "verify", code=1)["choices"]), 1)
        self.use_cold_cache()
        self.report("cache", "list")
        (self.folder / "cache" / "tuning.db").write_text("no database")
        self.assert_refused("it is kept as", "cache", "verify")

    def test_an_import_that_cannot_be_stored_fails(self) -> None:
        self.pretend_to_tune(self.model())
        self.environment["BESPOKE_CACHE"] = str(self.path / "below a file")
        self.assert_refused("nothing was imported", "cache", "import", self.db)


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        headers = {
            "/moved": (302, "Location", "/fleet%20winners.db"),
            "/to-file": (302, "Location", f"file://{self.directory}/absent".replace(" ", "%20")),
            "/huge": (200, "Content-Length", str(1 << 30)),
            "/cut": (200, "Content-Length", "100"),
        }
        if self.path == "/silent":
            self.rfile.read(1)  # until the client gives up
        elif self.path in headers:
            self.send_response(headers[self.path][0])
            self.send_header(*headers[self.path][1:])
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Downloads(SharingTest):
    def test_from_a_server_on_loopback(self) -> None:
        handler = functools.partial(Handler, directory=str(self.folder))
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.environment["no_proxy"] = "127.0.0.1"
        site = f"http://127.0.0.1:{server.server_port}"
        self.pretend_to_tune(self.model())
        count = self.report("cache", "export", self.export)["changed"]
        self.db.unlink()
        for url, words in {
            f"{site}/absent": "404",
            f"{site}/": "not a database",
            f"{site}/huge": "limit",
            f"{site}/cut": f"{site}/cut",
            f"{site}/to-file": "rotocol",
            self.export.as_uri(): "rotocol",
        }.items():
            self.assert_refused(words, "cache", "import", self.export, url)
        self.assert_refused("timed out", "cache", "import", f"{site}/silent", "--timeout", "0.2")
        self.assertEqual(self.choices(), [])
        self.assertEqual(self.report("cache", "import", f"{site}/moved")["changed"], count)


class Tune(SharingTest):
    def test_shards_are_even_and_merge_to_the_whole(self) -> None:
        first = self.model(Tensor("a", (64, 8)), Tensor("b", (128, 8)), Tensor("c", (64, 16)))
        second = gguf_writer.write(
            self.folder / "b.gguf", [Tensor("a", (64, 8)), Tensor("d", (32, 8))]
        )
        self.pretend_to_tune(first, second)
        whole = keys(self.choices())
        parts = []
        for shard in range(1, 6):
            self.db.unlink()
            models = (first, second) if shard % 2 else (second, first)
            self.pretend_to_tune("--shard", f"{shard}/5", *models)
            parts.append(self.folder / f"{shard}.db")
            count = self.report("cache", "export", parts[-1])["changed"]
            self.assertIn(count, (len(whole) // 5, len(whole) // 5 + 1))
        self.assertEqual(self.report("cache", "export", self.export, *parts)["count"], len(whole))
        self.assertEqual(keys(self.choices(self.export)), whole)
        self.assertIn("empty", self.text("tune", first, "--shard", "2/99")[0])
        for wrong in ("0/2", "3/2", "1", "1/2x", "1/0"):
            self.assert_refused("--shard takes I/N", "tune", "--shard", wrong, code=2)

    def test_the_slurm_example_merges_its_shards(self) -> None:
        """Its `sbatch` runs an array of two tasks here. The output has the problem of one."""
        sbatch = self.folder / "sbatch"
        sbatch.write_text(SBATCH)
        sbatch.chmod(0o755)
        self.environment["PATH"] = f"{self.folder}:{os.environ['PATH']}"
        self.environment["BESPOKE_COMMAND"] = str(COMMAND)
        problems = (self.model(Tensor("a", (64, 8)), Tensor("b", (64, 16))), "--tokens=1")
        self.pretend_to_tune(*problems)
        self.report("cache", "export", self.export)
        run_sql(self.export, "DELETE FROM choices WHERE rows = 8")
        command: list[str | Path] = [SLURM_EXAMPLE, "2", self.export, *problems, "--budget=0.01"]
        subprocess.run(command, env=self.environment, check=True, capture_output=True)
        budgets = {c["rows"]: c["budget"] for c in self.choices(self.export)}
        self.assertEqual(budgets, {8: 0.01, 16: 60})

    def test_pending_problems_are_finished_at_their_own_thread_count(self) -> None:
        self.assertIn("No problem is pending", self.text("tune", "--pending")[0])
        self.pretend_to_tune(*SMALL, "--threads", "3")
        run_sql(self.db, "UPDATE choices SET seconds = 0, effort = 0 WHERE bucket = 1")
        self.assertEqual([c["tokens"] for c in self.choices() if c["state"] == "pending"], [1])
        for budget in (1.5, 5, 20):  # a slow machine needs more
            report = self.report("tune", "--pending", "--budget", str(budget))
            self.assertEqual([(p["tokens"], p["threads"]) for p in report["problems"]], [(1, 3)])
            if report["problems"][0]["tuned"]:
                break
        self.assertGreater(report["measured"], 0)
        choices = self.choices()
        self.assertEqual({(c["state"], c["threads"]) for c in choices}, {("ready", 3)})
        ratios = [step["ratio"] for c in choices for step in c["history"]]
        self.assertEqual((ratios[0], ratios), (1, sorted(ratios, reverse=True)))

    def test_kill_9_loses_no_winner(self) -> None:
        generator = random.Random(1)
        self.pretend_to_tune(self.model())
        for _ in range(20 if os.environ.get("BESPOKE_TEST_FULL") == "1" else 2):
            before = keys([c for c in self.choices() if c["tuned"]])
            process = self.start("tune", *SMALL, "--budget", "1.5", "--force")
            time.sleep(generator.uniform(0, 1.5))
            process.kill()
            process.communicate()
            self.report("cache", "verify")
            self.assertLessEqual(set(before), set(keys([c for c in self.choices() if c["tuned"]])))
