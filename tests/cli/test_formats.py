"""bespoke formats, and users' formats on the other commands."""

from pathlib import Path

from harness import CommandTest

MINE = """\
# Four bits around 7.
format mine
block 32 elements 18 bytes

field d        f16 = u16(16)
field code[32] u4  = bits(0, 4 * i, 4)

weight = d * (code - 7)
"""
ONE_CASE = ("--shape", "40x256", "--tokens", "1")


class Formats(CommandTest):
    def save(self, text: str | bytes, name: str = "my own.format") -> Path:
        path = self.folder / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def test_lists_bits_a_weight(self) -> None:
        path = self.save(MINE)
        formats = self.report("formats", "--format-file", path, "--format-file", path)["formats"]
        bits = {f["name"]: f["bits_per_weight"] for f in formats}
        self.assertEqual([bits[name] for name in ("f16", "q6_K", "mine")], [16, 6.5625, 4.5])
        self.assertEqual([f["file"] for f in formats if f["file"]], [str(path)])
        self.assertRegex(self.text("formats")[0], r"\nq4_K +4\.5000 +256 +144  built in\n")

    def test_a_printed_description_is_one_to_start_from(self) -> None:
        text, _ = self.text("formats", "Q5_k")
        self.assertEqual(self.report("formats", "q5_K")["formats"][0]["description"], text)
        unchanged = self.report("formats", "--format-file", self.save(text))
        self.assertEqual(unchanged, self.report("formats"))
        edited = text.replace("- dmin", "+ dmin")
        self.assert_refused(
            ".format:2:8: a built-in format is called 'q5_K'",
            *("formats", "--format-file", self.save(edited)),
        )
        path = self.save(edited.replace("format q5_K", "format plus"))
        self.report("check", "--format-file", path, "--format", "plus", *ONE_CASE)
        self.assert_refused("no format 'q5'", "formats", "q5", code=2)

    def test_mistakes_name_the_file_line_and_column(self) -> None:
        for old, new, words in [
            ("u16(16)", "u16(17)", ":5:22: at i = 0 this reads outside the block of 18 bytes"),
            ("4 * i, 4", "4 / i, 4", ":6:32: at i = 0 this can divide by zero"),
            ("u4 ", "u3 ", ":6:22: at i = 0 'code' can be 15, which is outside its 3 bits"),
            ("(code", "(kode", ":8:15: unknown name 'kode'"),
            ("(code - 7)", "code * code", ":8:19: the kernels cannot run mine"),
            ("format mine", "format mine;", ":2:12: unexpected character ';'"),
        ]:
            with self.subTest(new):
                path = self.save(MINE.replace(old, new))
                self.assert_refused(f"{path}{words}", "check", "--format-file", path)

    def test_files_that_are_no_description(self) -> None:
        for path, words in {
            self.folder / "absent": "No such file",
            self.folder: "Is a directory",
            self.save(b"", "empty"): "1:1: expected 'format'",
            self.save(MINE.encode("utf-16"), "wide"): "is UTF-8 text",
            self.save(MINE + " " * 2**18, "long"): "at most 262144 bytes",
            self.save("?", "x" * 255): "xxx:1:1: expected 'format'",
        }.items():
            with self.subTest(words):
                self.assert_refused(words, "formats", "--format-file", path)
        first, second = self.save(MINE), self.save(MINE.replace("- 7", "- 8"), "second")
        self.assert_refused(
            "second:2:8: an earlier format is called 'mine'",
            *("formats", "--format-file", first, "--format-file", second),
        )

    def test_only_a_change_of_meaning_misses_the_cache(self) -> None:
        self.use_cold_cache()

        def compiled(text: str | bytes, name: str = "mine") -> int:
            line = ("check", "--format-file", self.save(text), "--format", name, *ONE_CASE)
            return int(self.report(*line)["compiled"])

        self.assertGreater(min(compiled(MINE), compiled(MINE, "q4_0")), 0)
        self.assertEqual(compiled(MINE.upper().replace("\n", " \r\n\r\n").encode("utf-8-sig")), 0)
        edited = MINE.replace("- 7", "- 6")
        self.assertGreater(compiled(edited), 0)
        self.assertEqual((compiled(edited, "q4_0"), compiled(MINE)), (0, 0))

    def test_bits_that_no_field_reads_or_two_do(self) -> None:
        padded = MINE.replace("18 bytes", "21 bytes")
        shared = MINE.replace("weight = d", "field m u3 = bits(1, 2, 3)\nweight = d * m")
        for text in padded, shared:
            self.report("check", "--format-file", self.save(text), "--format", "mine", *ONE_CASE)

    def test_bench_knows_its_size(self) -> None:
        line = ("bench", "--format-file", self.save(MINE), "--format", "mine", *ONE_CASE)
        (problem,) = self.report(*line)["problems"]
        self.assertAlmostEqual(problem["gb_per_second"] / problem["gmac_per_second"], 18 / 32, 4)

    def test_the_same_traits_give_the_same_kernel_and_no_text(self) -> None:
        text = MINE.replace("- 7", "- 8").replace("mine", "marker").replace("code", "marked")
        path = self.save("# */ mark \\\n" + text)
        for target in "avx2", "sm_90a":
            ours, builtin = (
                self.text("emit", "--format-file", path, "--format", name, "--target", target)[0]
                for name in ("marker", "q4_0")
            )
            self.assertGreater(ours.count("\n"), 50)
            self.assertEqual(ours, builtin)
            self.assertNotIn("mark", ours)
