"""Writes more spaces for replay, so that the search is not judged on a few alone.

Usage: spaces.py FOLDER [MEASURED.csv...]

Three are synthetic: a rough model of a GPU, with occupancy steps, spills, failures and noise.
Each measured space gives more: for each knob one without the value that the best row has, so that
the optimum lies elsewhere; one with only a random quarter of its rows; and a made-up neighbour for
`replay --after`, in which each value of each knob costs a few percent more or less.
"""

import csv
import itertools
import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

Point = dict[str, int]
Knobs = dict[str, Sequence[int]]
Model = Callable[[Point], float | None]  # None for an invalid point, infinity for a failure


def launch_cost(threads: int, registers: float, shared: float) -> float:
    warps = math.ceil(threads / 32)
    blocks = min(16, 48 // warps, 65536 // (32 * warps * min(registers, 255)))
    blocks = min(blocks, 100000 // max(shared, 1))
    if blocks < 1:
        return math.inf
    return 32 * warps / threads * (1 + 5 / (blocks * warps)) * max(1, registers / 160) ** 2


def stencil(p: Point) -> float | None:
    threads, work = p["x"] * p["y"], p["tile_x"] * p["tile_y"]
    width, height, halo = p["x"] * p["tile_x"], p["y"] * p["tile_y"], 2 * p["steps"]
    area = (width + halo) * (height + halo)
    shared = 4 * area * (2 + p["shared"])
    if not 32 <= threads <= 1024 or shared > 49152 or p["steps"] % p["unroll"]:
        return None
    memory = (1 + 8 / p["x"]) * (4 / p["steps"] + 0.4 * (1 - p["shared"]))
    compute = 1 + 0.6 / work + 0.15 / p["unroll"]
    registers = 24 + 3 * work + p["unroll"]
    return launch_cost(threads, registers, shared) * area / width / height * (memory + compute)


def sweep(p: Point) -> float | None:
    threads = p["x"] * p["y"]
    if not 32 <= threads <= 1024 or p["stride_x"] >= p["tile_x"] or p["stride_y"] >= p["tile_y"]:
        return None
    reach = p["y"] * p["tile_y"]
    ragged = math.ceil(2048 / reach) * reach / 2048
    lines = 1 + 2 / p["x"] + (0.03 if p["stride_x"] else 0.25) * (p["tile_x"] - 1)
    reuse = 1 + (0.6 if p["stride_y"] else 0.4) / p["tile_y"] + 20 / reach
    return launch_cost(threads, 28 + 4 * p["tile_x"] * p["tile_y"], 0) * ragged * lines * reuse


def many_knobs(generator: random.Random) -> tuple[Knobs, Model]:
    """Seventeen knobs with random effects alone and in pairs. One point in eight is valid."""
    knobs: Knobs = {
        f"k{i}": [1, 2, 4, 8][:n] for i, n in enumerate([4, 4, 3, 3] + [2] * 11 + [1] * 2)
    }
    pairs = [(name, name) for name in knobs]
    pairs += generator.sample(list(itertools.combinations(knobs, 2)), 20)
    effects = {}
    for x, y in pairs:
        size = 0.12 * generator.expovariate(1)
        effects[x, y] = {(i, j): generator.gauss(0, size) for i in knobs[x] for j in knobs[y]}

    def cost(p: Point) -> float | None:
        if p["k0"] < p["k2"] * p["k4"] or p["k1"] < p["k3"] * p["k5"] or p["k6"] + p["k7"] != 3:
            return None
        return math.exp(sum(table[p[x], p[y]] for (x, y), table in effects.items()))

    return knobs, cost


def write(path: Path, rows: list[list[str]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def tabulate(knobs: Knobs, model: Model, generator: random.Random) -> list[list[str]]:
    rows = [[*knobs, "ms"]]
    for values in itertools.product(*knobs.values()):
        cost = model(dict(zip(knobs, values, strict=True)))
        if cost is not None:
            cost *= generator.lognormvariate(0, 0.01)
            rows.append([*map(str, values), f"{cost:.5g}" if cost < math.inf else "failed"])
    return rows


def derive(folder: Path, source: Path, generator: random.Random) -> None:
    with source.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = filter(None, csv.reader(file))
    best = min((row for row in rows if row[-1] != "failed"), key=lambda row: float(row[-1]))
    for k, knob in enumerate(header[:-1]):
        others = [row for row in rows if row[k] != best[k]]
        if len(others) > len(rows) // 4:
            write(folder / f"{source.stem}-without-{knob}.csv", [header, *others])
    write(folder / f"{source.stem}-thin.csv", [header, *generator.sample(rows, len(rows) // 4)])
    shifts: dict[tuple[int, str], float] = defaultdict(
        lambda: random.Random(len(shifts)).gauss(0, 0.04)
    )
    for row in rows:
        if row[-1] != "failed":
            row[-1] = (
                f"{float(row[-1]) * math.exp(sum(shifts[at] for at in enumerate(row[:-1]))):.5g}"
            )
    write(folder / f"{source.stem}-neighbour.csv", [header, *rows])


def main(folder: Path, measured: list[Path]) -> None:
    generator = random.Random(1)
    folder.mkdir(parents=True, exist_ok=True)
    tiles = range(1, 9)
    stencil_knobs: Knobs = {
        "x": [1, 2, 4, 8, 16, *range(32, 1025, 32)],
        "y": [1, 2, 4, 8, 16, 32],
        "tile_x": tiles,
        "tile_y": tiles,
        "steps": tiles,
        "unroll": range(1, 5),
        "shared": [0, 1],
    }
    sweep_knobs: Knobs = {
        "x": [1, 2, 4, 8, 16, 32],
        "y": range(32, 257, 8),
        "tile_x": range(1, 5),
        "tile_y": tiles,
        "stride_x": [0, 1],
        "stride_y": [0, 1],
    }
    write(folder / "stencil.csv", tabulate(stencil_knobs, stencil, generator))
    write(folder / "sweep.csv", tabulate(sweep_knobs, sweep, generator))
    write(folder / "many-knobs.csv", tabulate(*many_knobs(generator), generator))
    for source in measured:
        derive(folder, source, generator)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
