"""Small generated models on the plug-in, against llama.cpp's CPU back end."""

import json
import os
import re
import sqlite3
import statistics
import unittest
from contextlib import closing
from pathlib import Path

from harness import FOLDER, FULL, run

ARCHITECTURES = ["llama", "qwen2", "qwen3", "gemma3", "qwen3moe"]
# Relative errors of a token's logits. With float weights the two differ only where they round to
# 16 bits, which shows a wrong operation. Each rounds activations to 8 bits in its own way.
EXACT, ROUNDED = 0.005, 0.08


def model(shape: str, weights: str, *more: str) -> Path:
    path = FOLDER / f"{' '.join([shape, weights, *more])}.gguf"
    if not path.exists():
        run(os.environ["MAKE_MODEL"], path, shape, weights, *more)
    return path


def compare(path: Path, *options: str, **variables: str | Path) -> tuple[list[float], str]:
    """Each token's error, and the log."""
    done = run(os.environ["COMPARE_LOGITS"], path, *options, **variables)
    return [float(line) for line in done.stdout.split()], done.stderr


def left_to_ggml(log: str) -> set[str]:
    return set(re.findall(r"left to ggml: (\w+)", log))


def kernel_count(cache: Path) -> int:
    with closing(sqlite3.connect(cache / "kernels.db")) as database:
        return database.execute("SELECT count(*) FROM kernels").fetchone()[0]


class Logits(unittest.TestCase):
    def agree(self, shape: str, weights: str, *options: str, **variables: str | Path) -> str:
        errors, log = compare(model(shape, weights), *options, **variables)
        rounded = weights != "f32" or "quantized-cache" in options
        self.assertGreaterEqual(len(errors), 27)
        self.assertTrue(all(error < 1 for error in errors), errors)
        # Where two experts nearly tie, rounding may send a token to the other one.
        worst = statistics.median(errors) if rounded and shape == "qwen3moe" else max(errors)
        self.assertLess(worst, ROUNDED if rounded else EXACT, errors)
        return log

    def agree_alone(self, shape: str, weights: str, *options: str) -> None:
        """In one split, and with none of ggml's kernels."""
        with self.subTest(shape=shape, weights=weights, options=options):
            log = self.agree(shape, weights, *options)
            self.assertEqual(left_to_ggml(log), set())
            self.assertNotIn("ggml runs part", log)
            self.assertNotIn("not supported", log)
            self.assertEqual(set(re.findall(r"splits = (\d+)", log)), {"1"})

    def each(self, *options: str, sample: str, weights: str = "f32") -> None:
        for shape in ARCHITECTURES if FULL else [sample]:
            self.agree_alone(shape, weights, *options)

    def test_architectures(self) -> None:
        for shape in ARCHITECTURES:
            self.agree_alone(shape, "f32")

    def test_quantized_weights(self) -> None:
        self.each("threads=2", sample="qwen3moe", weights="q4_K_M" if FULL else "q8_0")

    def test_without_flash_attention(self) -> None:
        self.each("no-flash", sample="gemma3")

    def test_quantized_cache(self) -> None:
        for shape in ARCHITECTURES if FULL else ["llama"]:
            log = self.agree(shape, "f32", "quantized-cache")
            self.assertEqual(left_to_ggml(log), {"MUL_MAT"})  # Hadamard transforms

    def test_without_mmap(self) -> None:
        self.each("no-mmap", sample="llama", weights="q8_0")

    def test_several_sequences(self) -> None:
        self.each("sequences=3", sample="qwen3")
        self.each("sequences=3", "unified", sample="qwen3moe")

    def test_long_shifted_context_with_yarn(self) -> None:
        self.each("long", "shift", "yarn", sample="qwen2")

    def test_adapter(self) -> None:
        for shape in ARCHITECTURES if FULL else ["llama"]:
            adapter = f"lora={model(shape, 'f32', 'lora')}"
            self.agree_alone(shape, "f32", adapter)
            without, _ = compare(model(shape, "f32"), adapter, "plain-reference")
            self.assertGreater(min(without), ROUNDED)

    def test_some_layers_on_the_cpu(self) -> None:
        self.agree("llama", "q8_0", "layers=2")

    def test_experts_on_the_cpu_with_a_cache(self) -> None:
        self.agree("qwen3moe", "f32", "expert-cache")

    def test_host_that_watches_nodes(self) -> None:
        self.agree("llama", "f32", "watch")

    def test_too_little_memory_to_pack(self) -> None:
        for shape in ARCHITECTURES if FULL else ["llama"]:
            log = self.agree(shape, "q8_0", BESPOKE_PACK_MIB="0")
            self.assertIn("do not fit", log)
            self.assertIn("MUL_MAT", left_to_ggml(log))

    def test_allocation_that_fails(self) -> None:
        self.assertIn("cannot allocate", self.agree("llama", "q8_0", "address-limit"))

    def test_gpu_is_offered_when_named_but_never_taken(self) -> None:
        options = "device=opencl:0", "own-choice"
        with self.assertRaisesRegex(AssertionError, r"GGML_ASSERT\(device\)"):
            compare(model("llama", "q8_0"), *options, GGML_NO_BACKTRACE="1")
        log = self.agree("llama", "q8_0", *options, "--device", "opencl:0")
        self.assertEqual(re.findall(r"using device (\S+)", log), ["Bespoke"])

    if FULL:  # PoCL takes a second or more for each kernel

        def test_gpu(self) -> None:
            log = self.agree("qwen3moe", "q8_0", "device=opencl:0", "no-mmap", BESPOKE_GPUS="1")
            self.assertIn("expert_matmul", log)
            self.assertRegex(
                log, r"pass \d+, nodes .*\bmatmul.*ffn_moe_(logits|probs)"
            )  # the router
            self.assertIn("attention", log)

        def test_gpu_takes_a_rotation_with_divisors(self) -> None:
            log = self.agree("llama", "q8_0", "device=opencl:0", BESPOKE_GPUS="1")
            self.assertIn("> matmul rope* | matmul scatter* | matmul rope scatter*", log)


class FirstRun(unittest.TestCase):
    def test_warm_up_tunes_and_then_nothing_compiles(self) -> None:
        path, cache = model("llama", "q8_0"), FOLDER / "first run"
        settings = {"BESPOKE_CACHE": cache, "BESPOKE_BUDGET": "1", "BESPOKE_LOG": ""}
        _, log = compare(path, "warm-up-only", **settings)
        self.assertRegex(log, r"bespoke: tuning \d+ new problems for up to")
        kernels = kernel_count(cache)
        errors, log = compare(path, "long", **settings, BESPOKE_WORKER=FOLDER / "absent")
        self.assertNotIn("bespoke:", log)
        self.assertLess(max(errors), ROUNDED)
        self.assertEqual(kernel_count(cache), kernels)

    def test_other_batches_need_no_other_kernels(self) -> None:
        for shape in ARCHITECTURES if FULL else ["gemma3", "qwen3moe"]:
            compare(model(shape, "f32"), "warm-up-only")
            _, log = compare(model(shape, "f32"), "long", BESPOKE_WORKER=FOLDER / "absent")
            self.assertEqual(left_to_ggml(log), set())

    def test_finds_what_the_command_tuned(self) -> None:
        path, cache = model("llama", "q8_0"), FOLDER / "tuned"
        run(os.environ["BESPOKE_COMMAND"], "tune", path, "--budget", "3", BESPOKE_CACHE=cache)
        _, log = compare(path, BESPOKE_CACHE=cache, BESPOKE_BUDGET="10")
        self.assertNotIn("tuning", log)

    def test_leaves_what_had_no_budget_for_the_command(self) -> None:
        compare(model("llama", "q8_0"), "warm-up-only")
        command = [os.environ["BESPOKE_COMMAND"], "tune", "--pending", "--budget", "1", "--json"]
        problems = json.loads(run(*command).stdout)["problems"]
        self.assertIn(("q8_0", 500, 256), {(p["format"], p["rows"], p["cols"]) for p in problems})
