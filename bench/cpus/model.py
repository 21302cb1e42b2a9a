"""Spills and llvm-mca's cycles for the default Q4_K and Q8_0 kernels. A model, not a measurement.

A kernel's loop over one block of weights is laid out straight, with its inner loop repeated. The
share of the peak compares its multiply-adds a cycle with those of a loop of nothing but the
target's dot product, in the same model. Memory is taken to be as fast as the first-level cache.
"""

import argparse
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ITERATIONS = 20
PRODUCT = re.compile(r"(sdot|smmla|smull|(\{vex\} )?vpdpbusd|vpmaddubsw)\s")
SPILL = re.compile(r"(\b[qd]\d+\b.*\[(sp|x29)\b)|(\(%r[sb]p\).*%[xyz]mm)|(%[xyz]mm.*\(%r[sb]p\))")


@dataclass(frozen=True)
class Peak:
    """The shortest way to add products to sum {0}."""

    text: str
    products: int


SDOT = Peak("sdot v{0}.4s, v30.16b, v31.16b", 16)
SMMLA = Peak("smmla v{0}.4s, v30.16b, v31.16b", 32)
SMLAL = Peak("smlal v{0}.8h, v30.8b, v31.8b", 8)
VNNI_512 = Peak("vpdpbusd %zmm30, %zmm31, %zmm{0}", 64)
VNNI_256 = Peak("{{vex}} vpdpbusd %ymm14, %ymm15, %ymm{0}", 32)
MADD_512 = Peak("vpmaddubsw %zmm30, %zmm31, %zmm{0}", 64)
MADD_256 = Peak("vpmaddubsw %ymm14, %ymm15, %ymm{0}", 32)

# llvm-mca's name for a core, the target that the core gets, and its fastest product.
CORES = [
    ("cortex-a72", "neon", SMLAL),
    ("neoverse-n1", "neon-dotprod", SDOT),
    ("apple-m1", "neon-fp16", SDOT),
    ("neoverse-v1", "neon-i8mm", SMMLA),
    ("neoverse-v2", "neon-i8mm", SMMLA),
    ("znver3", "avx2", MADD_256),
    ("alderlake", "avx-vnni", VNNI_256),
    ("skylake-avx512", "avx512", MADD_512),
    ("icelake-server", "avx512-vbmi", VNNI_512),
    ("znver4", "avx512-bf16", VNNI_512),
]


def run(*command: str | Path, text: str = "") -> str:
    return subprocess.run(
        command, input=text, check=True, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout


def read_function(path: Path) -> list[str]:
    """The labels and instructions of "multiply"."""
    body = path.read_text(encoding="utf-8").partition("\nmultiply:")[2].partition(".size")[0]
    lines = (line.strip() for line in body.splitlines())
    return [line for line in lines if re.match(r"\.L\d+:|[a-z{]", line)]


def find_loops(lines: list[str]) -> list[range]:
    """From a label to a branch back to it; the shortest first."""
    labels = {line[:-1]: i for i, line in enumerate(lines) if line.endswith(":")}
    ends = ((labels.get(line.split()[-1], i), i) for i, line in enumerate(lines))
    return sorted((range(start, end + 1) for start, end in ends if start < end), key=len)


def block_loop(lines: list[str], inner_trips: int) -> list[str]:
    """That of the widest tile, which has the most products in an innermost loop."""
    loops = find_loops(lines)
    innermost = [x for x in loops if not any(y != x and y[0] in x and y[-1] in x for y in loops)]
    inner = max(innermost, key=lambda x: (sum(bool(PRODUCT.match(lines[i])) for i in x), len(x)))
    path = list(inner) * inner_trips
    if inner_trips > 1:
        outer = next(x for x in loops if x != inner and inner[0] in x and inner[-1] in x)
        path = [*range(outer.start, inner.start), *path, *range(inner.stop, outer.stop)]
    return [lines[i] for i in path if not lines[i].endswith(":")]


def cycles(mca: str, core: str, target: str, code: list[str]) -> float:
    triple = "aarch64" if target.startswith("neon") else "x86_64"
    options = [f"-mtriple={triple}", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = run(mca, *options, "-all-views=0", "-summary-view", text="\n".join(code))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def peak_rate(mca: str, core: str, target: str, peak: Peak) -> float:
    sums = 14 if "ymm" in peak.text else 24
    code = [peak.text.format(i % sums) for i in range(20 * sums)]
    return len(code) * peak.products / cycles(mca, core, target, code)


def write_kernels(folder: Path, target: str, knobs: str) -> list[dict[str, str]]:
    program = "bench/cpus/cpu-kernels"
    command: list[str | Path] = [ROOT / "build" / program]
    if target.startswith("neon"):
        command = [ROOT / "scripts/cross", "run", "cortex-a53", program]
    return [json.loads(line) for line in run(*command, folder, target, knobs).splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cores", nargs="*", help="llvm-mca's names (default: all in the table)")
    parser.add_argument("--mca", default="llvm-mca", help="the program to run")
    parser.add_argument("--knobs", default="", help="changes to the defaults, such as panels=3")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the assembly")
    options = parser.parse_args()
    print("Modelled by llvm-mca, not measured. Spills are vector moves to or from the stack.\n")
    print("| core | target | format | tokens | spills | cycles a block | share of peak |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        kernels: dict[str, list[dict[str, str]]] = {}
        for core, target, peak in CORES:
            if options.cores and core not in options.cores:
                continue
            if target not in kernels:
                kernels[target] = write_kernels(folder, target, options.knobs)
            best = peak_rate(options.mca, core, target, peak)
            for kernel in kernels[target]:
                case = [target, kernel["format"], str(kernel["tokens"])]
                lines = read_function(folder / f"{'-'.join(case)}.s")
                code = block_loop(lines, int(kernel["inner_trips"]))
                spills = sum(bool(SPILL.search(line)) for line in code)
                taken = cycles(options.mca, core, target, code)
                share = int(kernel["block_products"]) / taken / best
                print(f"| {core} | {' | '.join(case)} | {spills} | {taken:.0f} | {share:.0%} |")


if __name__ == "__main__":
    main()
