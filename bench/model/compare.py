"""Runs llama.cpp's own programs with and without the plug-in, turn about, and compares medians."""

import argparse
import ctypes
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROMPT, GENERATION = ["-p", "512", "-n", "0"], ["-p", "0", "-n", "64"]
MODELS = [f"{size}-{kind}" for size in ("1b", "3b") for kind in ("q4_K_M", "q4_0", "q8_0")]
CASES = [
    *(
        f"{test}/{model}"
        for model in [*MODELS, "real", "moe-q4_K_M"]
        for test in ("prompt", "generation")
    ),
    "deep/1b-q4_K_M",
    *(f"{test}/{model}" for test in ("memory", "load") for model in ("1b-q4_K_M", "real")),
    "sequences/real",
    "perplexity/real",
]


@dataclass
class Finished:
    output: str
    seconds: float
    peak_mib: float


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.build: Path = options.build
        self.peer: Path = options.peer

    def model(self, name: str) -> Path:
        if name == "real":
            return Path(self.options.real)
        shape, weights = name.split("-")
        layers = [str(self.options.layers)] if self.options.layers else []
        path = Path(self.options.models) / ("-".join([name, *layers]) + ".gguf")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            part = path.with_suffix(".part")
            maker = self.build / "bench/model/make-model"
            subprocess.run([str(maker), str(part), shape, weights, *layers], check=True)
            part.rename(path)
        return path

    def run(self, program: str, model: Path, arguments: list[str], ours: bool) -> Finished:
        environment = {k: v for k, v in os.environ.items() if k != "GGML_BACKEND_PATH"}
        command = [str(self.peer / "build/bin" / program), "-m", str(model), *arguments]
        if ours:
            environment["GGML_BACKEND_PATH"] = str(self.build / "plugins/ggml/libggml-bespoke.so")
            command += ["--device", "Bespoke"]
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            assert process.stdout
            output = process.stdout.read()
            _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{output}")
        return Finished(output, time.perf_counter() - start, usage.ru_maxrss / 1024)

    def speeds(self, model: Path, arguments: list[str], ours: bool) -> list[float]:
        arguments = [*arguments, "-r", str(self.options.repetitions), "-o", "jsonl"]
        lines = self.run("llama-bench", model, arguments, ours).output.splitlines()
        return [statistics.median(json.loads(x)["samples_ts"]) for x in lines if x.startswith("{")]

    def bandwidth(self) -> float:
        """The first field of bsk_ceilings."""
        library = ctypes.CDLL(str(self.build / "libbespoke.so.0"))
        context, ceilings = ctypes.c_void_p(), (ctypes.c_double * 7)()
        failed = library.bsk_context_create(None, ctypes.byref(context))
        if failed or library.bsk_measure_ceilings(context, ceilings):
            sys.exit("cannot measure the bandwidth")
        library.bsk_context_destroy(context)
        return float(ceilings[0])

    def medians(self, measure: Callable[[bool], list[float]]) -> list[tuple[float, float]]:
        """For each figure that `measure` gives: without the plug-in, and with it."""
        taken: dict[bool, list[list[float]]] = {False: [], True: []}
        for turn in range(self.options.rounds):
            for ours in (turn % 2 == 1, turn % 2 == 0):
                taken[ours].append(measure(ours))
        theirs, mine = ([*map(statistics.median, zip(*taken[x], strict=True))] for x in taken)
        return list(zip(theirs, mine, strict=True))


def row(case: str, unit: str, figures: tuple[float, float], note: str = "") -> None:
    theirs, ours = figures
    print(
        f"| {case} | {unit} | {theirs:.5g} | {ours:.5g} | {ours / theirs:.3f} | {note} |",
        flush=True,
    )


def prompt(bench: Bench, case: str, model: Path) -> None:
    row(case, "tokens/s", bench.medians(lambda ours: bench.speeds(model, PROMPT, ours))[0])


def position_bytes(bench: Bench, model: Path) -> float:
    """Of the cache of keys and values."""
    log = bench.run("llama-bench", model, ["-p", "1", "-n", "0", "-r", "1", "-v"], False).output
    mebibytes, cells = re.findall(r"size = +([\d.]+) MiB \( *(\d+) cells", log)[0]
    return float(mebibytes) * 2**20 / int(cells)


def streaming(
    bench: Bench, model: Path, arguments: list[str], depth: int
) -> tuple[list[tuple[float, float]], str]:
    """The speeds, of which generation's is the last, and its share of the best read bandwidth."""
    rates = [bench.bandwidth()]

    def measure(ours: bool) -> list[float]:
        speeds = bench.speeds(model, [*arguments, "-d", str(depth)], ours)
        rates.append(bench.bandwidth())
        return speeds

    both = bench.medians(measure)
    # A token reads the cache and all of a dense model with tied embeddings, and little else.
    read = model.stat().st_size + depth * position_bytes(bench, model)
    return both, f"{both[-1][1] * read / max(rates):.0%} of {max(rates) / 1e9:.1f} GB/s"


def generation(bench: Bench, case: str, model: Path) -> None:
    (figures,), share = streaming(bench, model, GENERATION, 0)
    row(case, "tokens/s", figures, "" if "moe" in case else share)


def deep(bench: Bench, case: str, model: Path) -> None:
    (prompts, tokens), share = streaming(bench, model, ["-p", "512", "-n", "64"], 4096)
    row(case, "tokens/s", prompts, "prompt at depth 4096")
    row(case, "tokens/s", tokens, f"generation at depth 4096, {share}")


def memory(bench: Bench, case: str, model: Path) -> None:
    for mode in ("mmap", "none"):
        arguments = ["-p", "512", "-n", "4", "-r", "1", "--no-warmup", "--repack", "0", "-lm", mode]
        theirs, ours = (
            bench.run("llama-bench", model, arguments, x).peak_mib for x in (False, True)
        )
        row(case, "MiB", (theirs, ours), f"peak, no repacking, --load-mode {mode}")


def load(bench: Bench, case: str, model: Path) -> None:
    def seconds(tokens: int, ours: bool) -> float:
        arguments = ["-p", str(tokens), "-n", "0", "-r", "1", "--no-warmup"]
        return bench.run("llama-bench", model, arguments, ours).seconds

    prompts = (1, 64)
    both = bench.medians(lambda ours: [seconds(tokens, ours) for tokens in prompts])
    for figures, tokens in zip(both, prompts, strict=True):
        row(case, "s", figures, f"a whole process, to the token after a prompt of {tokens}")


def sequences(bench: Bench, case: str, model: Path) -> None:
    """As llama-server's slots are, in one cache."""
    arguments = ["-c", "8192", "-npp", "512", "-ntg", "32", "-npl", "4,8", "-kvu"]

    def measure(ours: bool) -> list[float]:
        done = bench.run(
            "llama-batched-bench", model, [*arguments, "--output-format", "jsonl"], ours
        )
        return [json.loads(x)["speed_tg"] for x in done.output.splitlines() if x.startswith("{")]

    for figures, count in zip(bench.medians(measure), (4, 8), strict=True):
        row(case, "tokens/s", figures, f"generation for {count} sequences at depth 512")


def perplexity(bench: Bench, case: str, model: Path) -> None:
    arguments = ["-f", str(bench.peer / "docs/build.md"), "-c", "512", "--chunks", "16"]

    def measure(ours: bool) -> float:
        output = bench.run("llama-perplexity", model, arguments, ours).output
        return float(re.findall(r"Final estimate: PPL = ([\d.]+)", output)[0])

    row(case, "perplexity", (measure(False), measure(True)), "16 chunks of 512 tokens")


TESTS = {
    test.__name__: test for test in (prompt, generation, deep, sequences, memory, load, perplexity)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/model/run", description=__doc__)
    for name in ("build", "peer", "models", "real"):
        parser.add_argument(f"--{name}", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--layers", type=int, help="shorten generated models, vocabulary and all")
    parser.add_argument("--rounds", type=int, default=3, help="processes on each side")
    parser.add_argument("--repetitions", type=int, default=2, help="timings in each process")
    parser.add_argument("cases", nargs="*", default=CASES, help=f"default: {' '.join(CASES)}")
    options = parser.parse_args()
    for case in options.cases:
        test, _, name = case.partition("/")
        if test not in TESTS or not re.fullmatch(r"real|\w+-\w+", name):
            parser.error(
                f"'{case}' is not TEST/SHAPE-FORMAT or TEST/real; tests: {' '.join(TESTS)}"
            )
    bench = Bench(options)
    print("| case | unit | llama.cpp | with Bespoke | ratio | |\n|---|---|---|---|---|---|")
    for case in options.cases:
        test, _, name = case.partition("/")
        model = bench.model(name)
        bench.speeds(model, ["-p", "2", "-n", "0"], ours=True)  # a first run tunes
        TESTS[test](bench, case, model)


if __name__ == "__main__":
    main()
