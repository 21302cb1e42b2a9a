"""bespoke advise."""

import json
import random
import shlex
import signal
import struct

import gguf_writer
from gguf_writer import F16, F32, Q8_0, Facts, Tensor
from harness import CommandTest, Report

ROWS = 256
COUNTS = {
    "bytes": -1,
    "weight_error": -1,
    "prompt_tokens_per_second": 1,
    "generated_tokens_per_second": 1,
}


def normal(name: str, cols: int = 256) -> Tensor:
    source = random.Random(name)
    weights = [source.gauss(0, 0.02) for _ in range(cols * ROWS)]
    return Tensor(name, (cols, ROWS), F16, data=struct.pack(f"<{len(weights)}e", *weights))


def by_format(report: Report) -> dict[str, Report]:
    return {candidate["format"]: candidate for candidate in report["candidates"]}


def beats(one: Report, other: Report) -> bool:
    leads: list[float] = [
        sign * (one[key] - other[key])
        for key, sign in COUNTS.items()
        if sign < 0 or min(one[key], other[key]) < 0.95 * max(one[key], other[key])
    ] or [0]
    return min(leads) >= 0 and max(leads) > 0


class Advise(CommandTest):
    def untimed(self, *tensors: Tensor) -> Report:
        """Nothing fits, so nothing is compiled."""
        formats = ("--format", "f16", "--format", "Q8_0", "--format", "q4_k")
        return self.report("advise", self.model(*tensors), "--max-size", "1", *formats, code=1)

    def test_sizes_and_errors(self) -> None:
        report = self.untimed(
            normal("token_embd.weight"), normal("w"), Tensor("norm.weight", (256,), F32)
        )
        candidates, rest = by_format(report), self.path.stat().st_size - 2 * 2 * 256 * ROWS
        for name, block_bytes, error in [("q8_0", 272, 0.005), ("q4_K", 144, 0.071)]:
            self.assertEqual(candidates[name]["bytes"], rest + 2 * ROWS * block_bytes)
            self.assertAlmostEqual(candidates[name]["weight_error"] / error, 1, delta=0.05)
        self.assertEqual((candidates["f16"]["weight_error"], report["quantized_share"]), (0, 0))
        self.assertEqual({c["prompt_tokens_per_second"] for c in candidates.values()}, {None})
        self.assertIn("no format makes the model that small", report["error"])

    def test_candidates_are_the_formats_that_suit_the_rows(self) -> None:
        report = self.report(
            "advise", self.model(Tensor("w", (16, 8), F16)), "--max-size=1", code=1
        )
        self.assertEqual(set(by_format(report)), {"f8_e4m3", "f16", "bf16"})

    def test_rows_that_are_not_whole_blocks_fall_back(self) -> None:
        candidates = by_format(self.untimed(normal("a"), normal("b", 96)))
        rest = self.path.stat().st_size - 2 * 352 * ROWS
        self.assertEqual(candidates["q4_K"]["bytes"], rest + ROWS * (144 + 3 * 22))
        self.assertAlmostEqual(candidates["q4_K"]["fallback_share"], 96 / 352, 4)
        self.assertNotIn("q4_K", by_format(self.untimed(normal("b", 96))))

    def test_marks_and_picks_among_what_fits(self) -> None:
        self.path = self.folder / "it's $mine.GGUF"
        formats = ("--format=tq1_0", "--format=q4_0", "--format=iq1_s")
        facts: Facts = {"block_count": 1, "embedding_length": 64, "attention.head_count": 1}
        keys = gguf_writer.architecture_keys(facts)
        before = gguf_writer.write(self.path, [normal("w")], keys).read_bytes()
        report = self.report("advise", self.path, "--max-size", "14 KiB", *formats)
        fitting = [c for c in report["candidates"] if c["fits"]]
        self.assertEqual([c["format"] for c in fitting], ["iq1_s", "tq1_0"])
        for one in report["candidates"]:
            unbeaten = one["fits"] and not any(beats(other, one) for other in fitting)
            self.assertEqual(one["unbeaten"], unbeaten)
        self.assertEqual(report["pick"], "iq1_s")
        made = str(self.folder / "it's $mine-iq1_s.gguf")
        self.assertEqual(
            shlex.split(report["command"]),
            [
                "llama-quantize",
                "--pure",
                "--imatrix",
                "imatrix.gguf",
                str(self.path),
                made,
                "iq1_s",
            ],
        )
        self.assertEqual(self.path.read_bytes(), before)

    def test_ctrl_c_still_gives_json(self) -> None:
        self.use_cold_cache()
        out, _ = self.interrupt(signal.SIGINT, rb"%", "advise", self.model(normal("w")))
        self.assertEqual(json.loads(out)["error"], "interrupted")

    def test_a_quantized_model_in_shards(self) -> None:
        source = random.Random(1)
        data = b"".join(struct.pack("<e", 0.01) + source.randbytes(32) for _ in range(8 * ROWS))
        first, second = gguf_writer.write_shards(
            self.folder, [[normal("a")], [Tensor("b", (256, ROWS), Q8_0, data=data)]]
        )
        out, _ = self.text("advise", second, "--max-size", "20k", "--format=q1_0", "--format=q8_0")
        self.assertIn("already quantized (50% of its weights)", out)
        self.assertRegex(out, r"\nq8_0 +0\.1 +- +- +0\.[34]\d% +-  too large\n")
        words = shlex.split(out.splitlines()[-1])
        self.assertEqual(words[2:4], ["--allow-requantize", str(first)])
        self.assertEqual(words[4], str(self.folder / f"a b-{words[5]}.gguf"))

    def test_sizes_as_people_write_them(self) -> None:
        self.model()
        for text, size in {"20": 20, "0.1k": 102.4, "0.1 KB": 100, "0.0001MiB": 104.858}.items():
            report = self.report("advise", self.path, "--max-size", text, "--format=f16", code=1)
            self.assertAlmostEqual(report["max_size"], size, 2)
        for text in ["", "G", "0", "-1G", "4,5G", "4X", "4GG", "1e3", "inf", "4iB"]:
            self.assert_refused("--max-size takes", "advise", self.path, "--max-size", text, code=2)

    def test_a_format_that_cannot_be_made_says_why(self) -> None:
        path = self.folder / "mine.format"
        path.write_text(self.text("formats", "q8_0")[0].replace("q8_0", "mine").replace("(2", "(1"))
        self.assert_refused("read the same bits", "advise", self.model(), "--format-file", path)

    def test_models_that_cannot_be_sampled(self) -> None:
        self.assert_refused("'bespoke advise' needs MODEL.gguf", "advise", code=2)
        self.assert_refused("no format 'q9'", "advise", self.model(), "--format", "q9", code=2)
        self.assert_refused("do not divide", "advise", self.path, "--format", "q4_K")
        for tensor, words in {
            Tensor("w", (64, 8), F16, data=b"\xff" * 1024): "'w' has weights that are not finite",
            Tensor("w", type_id=99, stored_bytes=64): "cannot read tensor 'w': unknown type id 99",
            Tensor("v", (64,), F32): "holds no weight matrix",
        }.items():
            self.assert_refused(words, "advise", self.model(tensor))
