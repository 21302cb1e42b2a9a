"""What the command makes of GGUF files."""

import os
import resource
from typing import Any

from gguf_writer import (
    BROKEN,
    F32,
    I32,
    Facts,
    Tensor,
    architecture_keys,
    nested_key,
    split_keys,
    vocabulary_keys,
    write,
    write_shards,
)
from harness import Argument, CommandTest, Report, shapes_of

SMALL = ("q8_0", 8, 64)  # of a Tensor by default


class ModelTest(CommandTest):
    def read(self, path: Argument) -> Report:
        return self.report("tune", path, "--budget", "0")


class SoundFiles(ModelTest):
    def test_versions_and_alignments(self) -> None:
        tensors = [Tensor("a", (32, 3)), Tensor("b"), Tensor("c")]
        for version, alignment in [(2, 32), (3, 1), (3, 8), (3, 1 << 16)]:
            with self.subTest(version=version, alignment=alignment):
                report = self.read(write(self.path, tensors, (), version, alignment))
                self.assertEqual(shapes_of(report), {("q8_0", 3, 32): 1, SMALL: 2})

    def test_large_vocabulary_and_nested_arrays(self) -> None:
        path = write(self.path, [Tensor("w")], [*vocabulary_keys(262_144), nested_key(8)])
        self.assertEqual(shapes_of(self.read(path)), {SMALL: 1})

    def test_experts_count_as_matrices_and_their_data_is_not_read(self) -> None:
        path = self.model(
            *(Tensor(f"blk.{i}.ffn_up_exps.weight", (7168, 2048, 256)) for i in range(60))
        )
        self.assertEqual(shapes_of(self.read(path)), {("q8_0", 2048, 7168): 60 * 256})

    def test_only_the_experts_that_a_token_uses_count(self) -> None:
        tensors = [Tensor("blk.0.ffn_up_exps.weight", (64, 8, 16)), Tensor("k_b", (64, 16, 3))]
        path = write(self.path, tensors, architecture_keys({"expert_used_count": 2}))
        self.assertEqual(shapes_of(self.read(path)), {SMALL: 2, ("q8_0", 16, 64): 3})

    def test_embedding_is_a_matmul_only_when_tied(self) -> None:
        embedding = Tensor("token_embd.weight", (64, 100))
        tied = self.read(self.model(embedding, Tensor("w")))
        self.assertEqual(shapes_of(tied), {("q8_0", 100, 64): 1, SMALL: 1})
        untied = self.read(self.model(embedding, Tensor("output.weight")))
        self.assertEqual(shapes_of(untied), {SMALL: 1})

    def test_other_tensors_are_not_matmuls(self) -> None:
        others = [
            "position_embd.weight",
            "per_layer_token_embd.weight",
            "blk.0.ssm_conv1d.weight",
            "blk.0.shortconv.conv.weight",
            "blk.0.ssm_a",
            "blk.0.ffn_up_exps.bias",
        ]
        path = self.model(
            *(Tensor(name, (4, 64), F32) for name in others),
            Tensor("vector", (64,), F32),
            Tensor("kernel", (3, 3, 8, 8), F32),
            Tensor("blk.0.shortconv.in_proj.weight"),
            Tensor("nothing", (0, 8)),
            Tensor("token_embd_proj.weight"),
        )
        report = self.read(path)
        self.assertEqual((shapes_of(report), report["skipped"]), ({SMALL: 2}, []))


class SkippedTensors(ModelTest):
    def test_each_is_listed_with_its_reason(self) -> None:
        reasons = {
            Tensor("lacking", type_id=I32): "lacks the format i32",
            Tensor("unknown", type_id=200, stored_bytes=96): "unknown type id 200",
            Tensor("larger", (64, 16), stored_bytes=2048): "does not fit q8_0",
            Tensor("ragged", (48, 8), stored_bytes=408): "does not fit q8_0",
            Tensor("tall", (32, 2**24 + 1)): "beyond the limit",
            Tensor("smaller and last", (64, 16), stored_bytes=512): "does not fit q8_0",
        }
        path = self.model(Tensor("w"), *reasons)
        report = self.read(path)
        out, _ = self.text("tune", path, "--budget", "0")
        self.assertEqual(shapes_of(report), {SMALL: 1})
        self.assertEqual([t["name"] for t in report["skipped"]], [t.name for t in reasons])
        for skipped, reason in zip(report["skipped"], reasons.values(), strict=True):
            self.assertIn(reason, skipped["reason"])
            self.assertIn(f"  {skipped['name']}\n", out)

    def test_all_skipped_is_an_error_that_lists_them(self) -> None:
        path = self.model(*(Tensor(f"w{i}", type_id=I32) for i in range(20)))
        out, errors = self.text("tune", path, code=1)
        self.assertIn("nothing to tune", errors)
        self.assertRegex(out, r"(?s)i32.*w7\n  and 12 more")

    def test_hostile_names_are_escaped(self) -> None:
        name = "é€😀\x1b[2J\n\x9b".encode() + b"\xff\xed\xa0\x80\0\xe2\x82"
        shown = r"é€😀\x1b[2J\x0a\xc2\x9b\xff\xed\xa0\x80?\xe2\x82"
        path = self.model(Tensor("w"), Tensor(name, type_id=I32))
        self.assertEqual(self.read(path)["skipped"][0]["name"], shown)
        self.assertIn(shown, self.text("tune", path, "--budget", "0")[0])
        self.assert_refused(shown, "tune", self.model(Tensor(name, (2,) * 5, F32)))
        self.assert_refused(r"\xff\x07", "tune", os.fsdecode(b"\xff\a.gguf"))


class BrokenFiles(ModelTest):
    def test_each_message_names_the_file_and_the_cause(self) -> None:
        for name, (data, words) in BROKEN.items():
            with self.subTest(name):
                self.path.write_bytes(data)
                error = self.report("tune", self.path, code=1)["error"]
                self.assertIn(words, error)
                self.assertIn(str(self.path), error)

    def test_what_is_not_a_file(self) -> None:
        self.assert_refused("No such file", "bench", self.path)
        self.assert_refused("a folder", "check", self.folder)
        os.mkfifo(self.path)
        self.assert_refused("not a regular file", "tune", self.path)

    def test_too_many_shapes(self) -> None:
        path = self.model(*(Tensor(f"w{i}", (32, i + 2)) for i in range(4097)))
        self.assert_refused("limit of 4096 different shapes", "tune", path)


class Shards(ModelTest):
    def test_any_of_over_a_thousand_finds_the_rest_with_few_open_files(self) -> None:
        paths = write_shards(self.folder, [[], *([Tensor(f"w{i}")] for i in range(1100))])
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
        for path in (paths[0], paths[500], paths[-1]):
            self.assertEqual(shapes_of(self.read(path)), {SMALL: 1100})
        self.assertEqual(shapes_of(self.report("tune", *paths, "--budget=0")), {SMALL: 1100})

    def test_output_in_another_shard_unties_the_embedding(self) -> None:
        shards = [[Tensor("token_embd.weight", (64, 100))], [Tensor("output.weight")]]
        self.assertEqual(shapes_of(self.read(write_shards(self.folder, shards)[0])), {SMALL: 1})

    def test_a_bad_shard_is_named(self) -> None:
        first, second, _ = write_shards(self.folder, [[Tensor(name)] for name in "abc"])
        second.write_bytes(second.read_bytes()[:-1])
        self.assert_refused(f"{second.name}: truncated", "tune", first)
        second.write_bytes(first.read_bytes())
        self.assert_refused(f"{second.name}: by its header it is not shard 2 of 3", "tune", first)
        write(second, [], split_keys(1, 3, 3))
        self.assert_refused("hold 2 tensors, not 3", "tune", first)
        second.unlink()
        self.assert_refused(f"{second.name}: shard 2 of 3 is missing", "tune", first)
        self.assert_refused("must end in '-00001-of-00003.gguf'", "tune", first.rename(self.path))


class Attention(CommandTest):
    def attention(self, facts: Facts, *options: str) -> list[tuple[Any, ...]]:
        keys = architecture_keys({"block_count": 3, "embedding_length": 256, **facts})
        _, path = write_shards(self.folder, [[Tensor("a")], [Tensor("b")]], keys)
        fields = ("format", "value_format", "rows", "group", "cols", "value_cols", "count")
        return [
            tuple(problem[field] for field in fields)
            for problem in self.report("bench", path, "--tokens", "1", *options)["problems"]
            if problem["operation"] == "attention"
        ]

    def test_heads_come_from_the_first_shard(self) -> None:
        heads = {"attention.head_count": 4}
        self.assertEqual(self.attention({**heads}), [("f16", "f16", 4, 1, 64, 64, 3)])
        self.assertEqual(
            self.attention(
                {**heads, "attention.head_count_kv": [0, 2, 2], "attention.key_length": 96},
                *("--cache-type", "Q8_0,f16"),
            ),
            [("q8_0", "f16", 2, 2, 96, 64, 3)],
        )

    def test_heads_that_cannot_run_are_left_out(self) -> None:
        for name, value in {"head_count_kv": 3, "key_length": 576}.items():
            self.assertEqual(
                self.attention({"attention.head_count": 4, f"attention.{name}": value}), []
            )
        self.assert_refused("--cache-type: no format 'q9'", "bench", "--cache-type", "q9", code=2)
