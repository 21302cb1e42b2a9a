"""Measures what tuning and sharing promise. It needs a quiet machine.

Usage: targets.py BUILD [CHECK...]    (default: all of them; together they take about ten minutes)
"""

import contextlib
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PROBLEM = ("q4_0", "2048", "2048", "4")  # format, rows, columns and tokens for `space`
SHAPES = ("2048x2048", "2048x8192", "8192x2048", "3072x3072", "1024x3072", "3072x8192")
FIXED = "activations=int8"  # in the exhaustive run alone, which it halves


class Machine:
    """A cache of its own, which stands for a machine of the same kind."""

    def __init__(self, build: Path, folder: Path) -> None:
        self.build = build
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.environment = {k: v for k, v in os.environ.items() if k != "BESPOKE_SHARED"}
        self.environment["BESPOKE_CACHE"] = str(self.folder)
        self.environment["BESPOKE_WORKER"] = str(build / "bespoke-worker")

    def another(self) -> "Machine":
        return Machine(self.build, self.folder.parent)

    def start(self, program: str, *arguments: str | Path) -> subprocess.Popen[str]:
        command = [self.build / program, *arguments]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)

    def run(self, program: str, *arguments: str | Path) -> str:
        process = self.start(program, *arguments)
        out, _ = process.communicate()
        if process.returncode:
            sys.exit(f"{program} failed")
        return out

    def bespoke(self, *arguments: str | Path) -> tuple[float, Any]:
        start = time.perf_counter()
        out = self.run("bespoke", "--json", *arguments)
        return time.perf_counter() - start, json.loads(out)

    def sql(self, statement: str) -> list[Any]:
        with contextlib.closing(sqlite3.connect(self.folder / "tuning.db")) as db, db:
            return db.execute(statement).fetchall()


def only(problem: tuple[str, ...]) -> tuple[str, ...]:
    name, rows, cols, tokens = problem
    return ("--format", name, "--shape", f"{rows}x{cols}", "--tokens", tokens)


def many_choices(machine: Machine, count: int) -> Path:
    """An export with one real choice repeated for many shapes, which all get the full checks."""
    machine.bespoke("tune", "--budget", "0", *only(PROBLEM))
    names = [row[1] for row in machine.sql("PRAGMA table_info(choices)")]
    values = ", ".join("rows + i" if name == "rows" else name for name in names)
    machine.sql("UPDATE choices SET seconds = 1e-3, default_seconds = 2e-3, effort = 60")
    machine.sql("UPDATE choices SET runners_up = 'tokens=2 depth=512;panels=1 prefetch=4096;'")
    machine.sql(
        f"INSERT INTO choices WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT {count - 1}) "
        f"SELECT {values} FROM choices, n"
    )
    machine.bespoke("cache", "export", machine.folder / "export.db")
    return machine.folder / "export.db"


def large(machine: Machine) -> None:
    export, new = many_choices(machine, 100_000), machine.another()
    seconds, report = new.bespoke("cache", "import", export)
    lookup = float(new.run("bench/search/lookup", new.folder))
    print(f"{report['changed']} choices in {export.stat().st_size / 1e6:.0f} MB")
    print(f"import: {seconds:.2f} s (target 2); open and look up: {1e3 * lookup:.2f} ms (target 5)")


def fleet(machine: Machine) -> None:
    export, new = machine.folder / "export.db", machine.another()
    machine.bespoke("tune", "--budget", "20")
    exported = machine.bespoke("cache", "export", export)[1]
    importing = new.bespoke("cache", "import", export)[0]
    seconds, first = new.bespoke("tune", "--budget", "20")
    warm, second = new.bespoke("tune", "--budget", "20")
    print(f"{exported['changed']} of {exported['count']} choices of the 1B model exported")
    print(f"ready in {importing + seconds:.1f} s (target 5), {first['compiled']} kernels compiled")
    print(f"candidates timed: {first['measured']} (target 0)")
    print(f"next start: {1e3 * warm:.0f} ms, {second['compiled']} kernels compiled (target 0)")


def budget(machine: Machine) -> None:
    """The defaults are compiled first, because that is outside the budget."""
    shape = ("--format", "q4_K", "--shape", "262144x16384")
    machine.bespoke("tune", "--budget", "0", *shape)
    for seconds in (1, 5):
        took = machine.bespoke("tune", "--budget", str(seconds), *shape)[0]
        print(f"{shape[-1]}, budget {seconds} s: {took:.2f} s (limit {1.1 * seconds + 1:.1f})")


def batch(machine: Machine) -> None:
    shape, worst, lowest = only(PROBLEM)[:4], (0.0, 0), float("inf")
    machine.bespoke("tune", "--budget", "6", *shape)
    samples: dict[int, list[float]] = {count: [] for count in (*range(1, 17), 24, 32, 47, 48, 64)}
    for tokens in 3 * list(samples):  # turn about, because the machine's speed drifts
        report = machine.bespoke("bench", *shape, "--tokens", str(tokens))[1]
        samples[tokens].append(report["problems"][0]["seconds"] / tokens)
    for tokens, times in samples.items():
        each = min(times)
        print(f"{tokens}: {1e6 * each:.1f} us", end="  ")
        worst, lowest = max(worst, (each / lowest, tokens)), min(lowest, each)
    print(f"\ntime a token over the best of smaller batches: at most {worst[0]:.2f}, at {worst[1]}")


def kills(machine: Machine) -> None:
    """Half of the kills hit a tune and half an import, at any moment of a whole run."""
    export, generator = many_choices(machine.another(), 10_000), random.Random(1)
    tune = ("tune", "--budget", "0.5", "--force", *only(PROBLEM))
    commands = [tune, ("cache", "import", str(export))]
    lengths = [machine.bespoke(*command)[0] for command in commands]
    winners = "SELECT rows, bucket FROM choices WHERE seconds > 0 AND NOT imported"
    lost = damaged = partial = 0
    for kill in range(200):
        machine.sql("DELETE FROM choices WHERE imported")
        before = set(machine.sql(winners))
        process = machine.start("bespoke", *commands[kill % 2])
        time.sleep(generator.uniform(0, lengths[kill % 2]))
        process.kill()
        process.communicate()
        lost += len(before - set(machine.sql(winners)))
        partial += machine.sql("SELECT total(imported) FROM choices")[0][0] not in (0, 10_000)
        for name in ("tuning.db", "kernels.db"):
            with contextlib.closing(sqlite3.connect(machine.folder / name)) as db:
                damaged += db.execute("PRAGMA integrity_check").fetchall() != [("ok",)]
    damaged += len(list(machine.folder.glob("*.damaged-*")))
    print(f"200 kills: {lost} winners lost, {damaged} files damaged, {partial} partial imports")


def exhaust(machine: Machine, problem: tuple[str, ...]) -> Path:
    table = machine.folder / f"{problem[1]}x{problem[2]}.csv"
    for step in ("compile", "measure"):
        machine.run("bench/search/exhaust", step, *problem, table, FIXED)
    return table


def space(machine: Machine) -> None:
    """Three tunings of 10 s against an exhaustive run."""
    table = exhaust(machine, PROBLEM)
    tunings = [
        machine.another().bespoke("tune", "--budget", "10", *only(PROBLEM)) for _ in range(3)
    ]
    winners = [report["problems"][0]["knobs"] for _, report in tunings]
    print(machine.run("bench/search/exhaust", "rank", *PROBLEM, table, FIXED, *winners))


def transfer(machine: Machine) -> None:
    """Replays each shape's search from the default, alone and seeded from each other shape."""
    tables = [exhaust(machine, (PROBLEM[0], *shape.split("x"), PROBLEM[3])) for shape in SHAPES]

    def needs(table: Path, *options: str | Path) -> str:
        out = machine.run("bench/search/replay", table, "--default", "--noise=0.015", *options)
        return out.splitlines()[-1].split()[3]

    for table in tables:
        seeded = [needs(table, "--after", other) for other in tables if other != table]
        print(f"{table.stem}: within 3% after {needs(table)} measurements; seeded: {seeded}")


CHECKS: dict[str, Callable[[Machine], None]] = {
    check.__name__: check for check in (large, fleet, budget, batch, kills, space, transfer)
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir() or not set(sys.argv[2:]) <= set(CHECKS):
        sys.exit(f"{__doc__}Checks: {', '.join(CHECKS)}")
    for chosen in sys.argv[2:] or CHECKS:
        print(f"== {chosen}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            CHECKS[chosen](Machine(Path(sys.argv[1]).resolve(), Path(scratch)))
