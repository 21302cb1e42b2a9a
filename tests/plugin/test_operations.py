"""A seeded sample of llama.cpp's test-backend-ops, which exits 0 even when it tests nothing."""

import csv
import os
import random
import re
import shutil
import subprocess
import sys
import unittest
from collections import defaultdict
from pathlib import Path

from harness import FOLDER, FULL, run

PROGRAM = os.environ["TEST_BACKEND_OPS"]
# The operations that the plug-in translates, and whole graphs of them.
OURS = re.compile(
    r"ADD|SUB|MUL|DIV|SQRT|SCALE|CLAMP|RELU|SIGMOID|SILU|GELU|TANH|EXP|REGLU|GEGLU|SWIGLU|DUP|CONT"
    r"|CPY|NORM|RMS_NORM|SOFT_MAX|SUM_ROWS|TOP_K|ARGSORT|ROPE|GET_ROWS|SET_ROWS|MUL_MAT|MUL_MAT_ID"
    r"|FLASH_ATTN_EXT|RMS_NORM_MUL_\w+|ROPE_SET_ROWS|TOPK_MOE"
)
# Each format costs compiles, and tests/test_ggml.c covers them all.
QUICK_TYPES = {"f32", "f16", "i32", "i64", "q8_0"}
LARGEST_NUMBER = 512


def host(*arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """The dynamic linker adds the sanitizer, because the worker would inherit LD_PRELOAD."""
    sanitizer = os.environ["SANITIZER"]
    if not sanitizer:
        return run(PROGRAM, *arguments, **variables)
    variables["ASAN_OPTIONS"] = "detect_leaks=0"
    return run("ld.so", "--preload", sanitizer, PROGRAM, *arguments, **variables)


def is_small(parameters: str) -> bool:
    types = set(re.findall(r"type\w*=(\w+)", parameters))
    numbers = map(int, re.findall(r"[=,\[](\d+)(?![\d.])", parameters))
    return max(numbers, default=0) <= LARGEST_NUMBER and (FULL or types <= QUICK_TYPES)


def supported_cases() -> dict[str, list[str]]:
    cases = defaultdict(list)
    for row in csv.DictReader(
        host("support", "-b", "Bespoke", "--output", "csv").stdout.splitlines()
    ):
        if row["supported"] == "1":
            cases[row["op_name"]].append(row["op_params"])
    return cases


class Operations(unittest.TestCase):
    def test_sample(self) -> None:
        cases = supported_cases()
        self.assertGreater(sum(map(len, cases.values())), 20000)
        source = random.Random(int(os.environ.get("BESPOKE_TEST_SEED", "1")))
        chosen, count = [], 0
        for name, every in cases.items():
            small = sorted(filter(is_small, set(every)))
            wanted = (5 if OURS.fullmatch(name) else 1) if FULL else bool(OURS.fullmatch(name))
            for parameters in source.sample(small, min(wanted, len(small))):
                chosen.append(f"{name}({parameters})")
                count += every.count(parameters)
        self.assertGreater(count, 30)
        done = host("test", "-b", "Bespoke", "-o", ",".join(chosen))
        self.assertIn(f" {count}/{count} tests passed", done.stdout)
        self.assertNotIn("ggml runs part of the graph", done.stderr)
        self.assertLess(done.stderr.count("left to ggml"), count)

    def test_copies_to_blocks_are_exact(self) -> None:
        done = host("test", "-b", "Bespoke", "-o", "CPY", "-p", "src=(q4_0|bf16|f32),type_dst=q4_0")
        self.assertRegex(done.stdout, r" ([1-9]\d*)/\1 tests passed")

    def test_gpu_under_its_own_name(self) -> None:
        case = [
            "-o",
            "ADD",
            "-p",
            r"type=f32,ne=\[10,5,4,3\],nr=\[1,1,1,1\],nf=1,perm1=0,src_overlap=0",
        ]
        done = host("test", "-b", "opencl:0", *case, BESPOKE_GPUS="1")
        self.assertIn(" 1/1 tests passed", done.stdout)
        self.assertIn("add*", done.stderr)


class HostFacts(unittest.TestCase):
    def test_commit_of_a_checkout(self) -> None:
        checkout, header = FOLDER / "checkout", FOLDER / "facts.h"
        (checkout / "src").mkdir(parents=True)
        for name in ("CMakeLists.txt", "src/ggml.c"):
            shutil.copy(Path(PROGRAM).parents[2] / "ggml" / name, checkout / name)
        git = ["git", "-C", str(checkout), "-c", "user.name=test", "-c", "user.email="]
        run(*git, "init")
        run(*git, "commit", "--allow-empty", "--no-gpg-sign", "--message", "first")
        run(
            sys.executable,
            Path(__file__).parents[2] / "plugins/ggml/host_facts.py",
            checkout,
            header,
        )
        commit = run(*git, "rev-parse", "HEAD").stdout.strip()
        self.assertIn(f'#define BUILT_COMMIT "{commit}"', header.read_text())
