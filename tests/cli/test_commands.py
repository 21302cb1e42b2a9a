"""The commands, their options and their reports."""

import json
import re
import signal

from gguf_writer import Tensor
from harness import CommandTest, matmuls_of, shapes_of

ONE_CASE = ("--format", "Q8_0", "--shape", "40X96")


class Usage(CommandTest):
    def test_help_lists_the_options_that_apply(self) -> None:
        common = {"device", "threads", "json", "help", "version"}
        narrowing = {"format", "shape", "tokens"}
        options = {
            "devices": set(),
            "tune": {"budget", "force"},
            "bench": narrowing,
            "check": narrowing,
        }
        overview, _ = self.text("--help")
        for command, own in options.items():
            out, _ = self.text(command, "--help")
            self.assertIn(f"\n  {command} ", overview)
            self.assertLessEqual(common | own, set(re.findall(r"^  --(\w+)", out, re.MULTILINE)))
            self.assertEqual("--force" in out, "force" in own)
            self.assertEqual(self.report(command, "-h"), {"help": out})
            self.assertEqual(self.text("help", command)[0], out)

    def test_version(self) -> None:
        version = self.report("--version")["version"]
        self.assertRegex(version, r"^\d+\.\d+\.\d+$")
        self.assertEqual(self.text("tune", "--version")[0], f"bespoke {version}\n")

    def test_mistakes_exit_with_2(self) -> None:
        for line, words in {
            "": "no command",
            "tuen": "unknown command 'tuen'; there are devices formats tune",
            "--force tune": "'--force' before the command",
            "tune --fast": "unknown option '--fast'",
            "tune -xy": "unknown option '-xy'",
            "tune --budget": "--budget needs a value",
            "tune --force=1": "--force takes no value",
            "tune --forc": "unknown option '--forc'",
            "devices a": "unexpected argument 'a'",
            "bench --force": "unknown option '--force'; see 'bespoke bench --help'",
            "bench --cache-type f16,q4_K": "heads of 64 elements are not whole q4_K blocks",
            "bench --format q9_9": "no format 'q9_9'",
            "bench --format q4_K --shape 8x96": "not whole q4_K blocks",
        }.items():
            with self.subTest(line):
                self.assert_refused(words, *line.split(), code=2)
        self.assert_refused("there are q8_0 8x64", "bench", self.model(), "--format=f16", code=2)

    def test_numbers_are_strict(self) -> None:
        for command, option, values in [
            ("tune", "--budget", ["", "-1", "1s", "1,5", "nan", "inf", "0x10", "1.2.3", "."]),
            ("tune", "--threads", ["0", "-1", "1025", "2.0", " 2", "9" * 30]),
            ("bench", "--tokens", ["0", "1k", "65537"]),
            ("check", "--shape", ["8", "8x", "x8", "0x32", "8x32x2", "8x-32", "8x1048608"]),
        ]:
            for value in values:
                with self.subTest(option=option, value=value):
                    self.assert_refused(f"{option} takes", command, option, value, code=2)

    def test_json_after_a_mistake_still_counts(self) -> None:
        self.assertIn(
            "--fast", json.loads(self.text("tune", "--fast", "--json", code=2)[0])["error"]
        )

    def test_model_after_two_dashes(self) -> None:
        self.assert_refused("--odd: No such file", "tune", "--", "--odd")

    def test_output_that_cannot_be_written_is_a_failure(self) -> None:
        with open("/dev/full", "w") as full:
            self.assertIn(
                "cannot write", self.finish(self.start("--help", stdout=full.fileno()), 1)[1]
            )


class Devices(CommandTest):
    def test_describes_the_cpu(self) -> None:
        self.environment["BESPOKE_ISA"] = "portable"
        (cpu,) = self.report("devices", "--device", "cpu", "--threads", "3")["devices"]
        self.assertEqual((cpu["name"], cpu["target"], cpu["threads"]), ("cpu", "portable", 3))
        self.assertIn("libgccjit", cpu["compiler"])
        self.assertIn(cpu["model"], self.text("devices", "--device", "cpu")[0])

    def test_says_why_there_is_no_compiler(self) -> None:
        self.lose_the_worker()
        self.assertIn(
            "compiler unavailable: cannot start the worker",
            self.text("devices", "--device", "cpu")[0],
        )
        self.assertIsNone(self.report("devices", "--device", "cpu")["devices"][0]["compiler"])

    def test_unknown_device(self) -> None:
        self.assert_refused("no device 'abacus'", "tune", "--device", "abacus")

    def test_warnings_go_to_stderr(self) -> None:
        self.environment["BESPOKE_CACHE"] = str(self.model() / "cache")
        out, errors = self.text("check", *ONE_CASE, "--tokens", "1", "--json")
        self.assertIn("bespoke: warning: ", errors)
        self.assertTrue(json.loads(out)["problems"][0]["passed"])
        self.environment["BESPOKE_LOG"] = "loud"
        self.assert_refused("BESPOKE_LOG is 'loud'", "devices")


class Tune(CommandTest):
    def test_a_second_run_does_nothing_unless_forced(self) -> None:
        self.use_cold_cache()
        command, first = self.tune_one_token(self.model(Tensor("w", (256, 64))))
        second = self.report(*command)
        self.assertGreater(min(first["measured"], first["seconds"]), 0)
        self.assertEqual((second["compiled"], second["measured"]), (0, 0))
        self.assertEqual(second["problems"], first["problems"])
        tuned = next(p for p in first["problems"] if p["tuned"])
        for key, amount in {
            "gain": tuned["default_seconds"],
            "ceiling_share": tuned["ceiling_seconds"],
            "gmac_per_second": 256 * 64 * tuned["tokens"] / 1e9,
            "gb_per_second": 8 * 34 * 64 / 1e9,
        }.items():
            self.assertAlmostEqual(tuned[key] * tuned["seconds"] / amount, 1, places=4)

        out, errors = self.text(*command)
        self.assertRegex(out, rf"q8_0 +64x256 +{tuned['tokens']} .* \d+\.\d\dx +\d+%")
        self.assertIn("already tuned", out)
        self.assertEqual(errors, "")
        self.environment["BESPOKE_LOG"] = "debug"
        out, errors = self.text(*command, "--force", "--json")
        self.assertGreater(json.loads(out)["measured"], 0)
        self.assertIn("bespoke: debug: ", errors)

    def test_builtin_model_without_a_search(self) -> None:
        report = self.report("tune", "--budget", "0")
        weights = sum(rows * cols * count for (_, rows, cols), count in shapes_of(report).items())
        self.assertEqual(weights, 1_235_746_816)  # Llama-3.2-1B, less its norms
        self.assertEqual(report["measured"], 0)
        self.assertEqual({p["seconds"] for p in report["problems"]}, {None})
        out, _ = self.text("tune", "--budget", "0")
        names, values = zip(
            *re.findall(r"(\S+)=(\S+)", matmuls_of(report)[-1]["knobs"]), strict=True
        )
        self.assertIn(f"knobs: {'/'.join(names)}\n", out)
        self.assertRegex(out, rf"q6_K +128256x2048 +\d+( +-){{4}}  {'/'.join(values)}\n")
        self.assertRegex(out, r"\nf16 +8x4x64 +1 ")
        self.assertLessEqual(max(map(len, out.splitlines())), 120)

    def test_ctrl_c_keeps_finished_problems(self) -> None:
        self.use_cold_cache()
        # Once the search is under way, the bar moves on from a problem only when it is finished.
        moved_on = rb"(?s)[2-9]\d% ([^\x1b]+)\x1b.*% (?!\1\x1b)[^\x1b]+\x1b"
        out, seen = self.interrupt(signal.SIGINT, moved_on, "tune", self.model(), "--budget=12")
        self.assertRegex(seen, rb"\r\[#+ *\] +\d+% q8_0")
        self.assertRegex(seen, rb"\r\x1b\[Kbespoke: interrupted[^\x1b]*$")
        stopped = json.loads(out)
        self.assertTrue(stopped["interrupted"])
        self.assertTrue(any(p["tuned"] for p in stopped["problems"]))
        later = self.report("tune", self.path, "--budget", "0")
        for problem in stopped["problems"]:
            self.assertIn(problem, later["problems"])

    def test_sigterm_stops_it_too(self) -> None:
        self.use_cold_cache()
        out, _ = self.interrupt(signal.SIGTERM, rb"%", "tune", self.model(), "--budget=600")
        self.assertTrue(json.loads(out)["interrupted"])

    def test_without_a_compiler(self) -> None:
        self.use_cold_cache()
        self.lose_the_worker()
        self.assert_refused("cannot start the worker", "tune")


class BenchAndCheck(CommandTest):
    def test_bench_one_case(self) -> None:
        (problem,) = self.report("bench", *ONE_CASE, "--tokens", "5")["problems"]
        case = [problem[key] for key in ("format", "rows", "cols", "tokens", "tuned")]
        self.assertEqual(case, ["q8_0", 40, 96, 5, False])
        self.assertGreater(problem["seconds"], 0)
        out, _ = self.text("bench", *ONE_CASE, "--tokens", "1")
        self.assertRegex(out, r"q8_0 +40x96 +1 +\d.*% +no  ")

    def test_a_format_alone_gets_a_shape(self) -> None:
        report = self.report("tune", "--format", "q8_0", "--tokens", "1", "--budget", "0")
        self.assertEqual(shapes_of(report), {("q8_0", 4096, 4096): 1})
        report = self.report("tune", "--format", "IQ3_S_wide", "--tokens", "1", "--budget", "0")
        self.assertEqual(shapes_of(report), {("iq3_s_wide", 4096, 4096): 1})

    def test_bench_times_each_problem_that_tune_has(self) -> None:
        tuned = self.report("tune", self.model(), "--budget", "0")["problems"]
        timed = self.report("bench", self.path)["problems"]
        self.assertEqual([p["tokens"] for p in timed], [p["tokens"] for p in tuned])

    def test_check_covers_the_model_and_every_format(self) -> None:
        self.use_cold_cache()
        self.lose_the_worker()  # which cases it tries needs no compiler
        shapes = shapes_of(self.report("check", self.model(), "--tokens", "1", code=1))
        self.assertIn(("q8_0", 8, 64), shapes)
        formats = sorted(f["name"] for f in self.report("formats")["formats"])
        self.assertEqual(sorted(name for name, _, _ in shapes), formats)

    def test_check_narrows(self) -> None:
        report = self.report("check", "--format", "q6_k", "--tokens", "1")
        self.assertEqual(
            set(shapes_of(report)),
            {("q6_K", 512, 2048), ("q6_K", 2048, 8192), ("q6_K", 128256, 2048)},
        )
        for problem in report["problems"]:
            self.assertTrue(problem["passed"])
            self.assertLessEqual(problem["error"], problem["error_limit"])
        self.assertIn("1 of 1 checks passed", self.text("check", *ONE_CASE, "--tokens", "1")[0])

    def test_a_failed_check_exits_with_1(self) -> None:
        self.lose_the_worker()
        out, errors = self.text("check", *ONE_CASE, code=1)
        self.assertRegex(errors, r"(\d+) of \1 checks failed.*cannot start the worker")
        self.assertIn("\n0 of ", out)
