"""`bespoke devices` and `bespoke emit`, with the vendors' libraries and without."""

from __future__ import annotations

import os

from harness import CommandTest

LIBRARIES = ["CUDA", "NVRTC", "HIP", "HIPRTC", "OPENCL", "OCLOC"]
SMALL = ("--format", "q8_0", "--shape", "64x256")


class WithNothingInstalled(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        for library in LIBRARIES:
            self.environment[f"BESPOKE_{library}"] = str(self.folder / "absent.so")

    def test_devices_says_what_is_missing(self) -> None:
        report = self.report("devices")
        self.assertEqual([device["name"] for device in report["devices"]], ["cpu"])
        self.assertEqual(
            [line.split(":")[0] for line in report["missing"]], ["cuda", "hip", "opencl"]
        )
        self.assertIn("cuda: cannot load the NVIDIA driver", self.text("devices")[0])

    def test_an_absent_device_is_refused_with_the_cause(self) -> None:
        self.assert_refused("ROCm's HIP runtime", "tune", "--device", "HIP:0")
        self.assert_refused("an OpenCL loader", "check", "--device", "opencl")

    def test_a_library_of_another_kind_is_refused(self) -> None:
        self.environment["BESPOKE_CUDA"] = "libm.so.6"
        self.assert_refused("lacks cuInit", "devices", "--device", "cuda:0")

    def test_malformed_names_are_refused(self) -> None:
        for name in [
            "",
            "gpu",
            "cuda:",
            "cuda:-1",
            "cuda:0x",
            "cuda:" + "9" * 20,
            "cud:0",
            "cpu:1",
        ]:
            with self.subTest(name):
                self.assert_refused("the names are cpu, cuda:N", "devices", "--device", name)

    def test_emit_prints_source_without_a_compiler(self) -> None:
        for target, compiler in {
            "sm_90a": "NVRTC",
            "gfx942": "hipRTC",
            "dg2": "ocloc",
            "opencl": "OpenCL",
        }.items():
            with self.subTest(target):
                source, errors = self.text("emit", "--target", target, *SMALL)
                self.assertIn("multiply", source)
                self.assertRegex(errors, f"not compiled: .*{compiler}")

    def test_knobs_pick_another_kernel(self) -> None:
        line = ("emit", "--target", "SM_90A", "--tokens", "512", *SMALL)
        fastest = self.report(*line)
        other = self.report(*line, "--knob", "skeleton=tile", "--knob", "Activations=INT8")
        self.assertIn("wgmma", fastest["source"])
        self.assertIn("skeleton=tile activations=int8", other["knobs"])
        self.assertNotIn("wgmma", other["source"])

    def test_the_layout_is_a_knob(self) -> None:
        line = ("emit", "--target", "gfx1100", "--tokens", "512", *SMALL)
        rows, chunks = self.report(*line), self.report(*line, "--knob", "layout=chunks")
        self.assertEqual(rows["knobs"].replace("layout=rows", "layout=chunks"), chunks["knobs"])
        self.assertNotEqual(rows["knobs"], chunks["knobs"])
        self.assertNotEqual(rows["source"], chunks["source"])

    def test_emit_refuses_what_does_not_exist(self) -> None:
        self.assert_refused("'sm_20'; there are sm_80", "emit", "--target", "sm_20", code=2)
        self.assert_refused("no format 'q9'", "emit", "--format", "q9", code=2)
        for knob, cause in {
            "colour=red": "for a knob that exists",
            "rows": "is not NAME=VALUE",
            "rows=7": "the knob rows cannot have that value",
            "skeleton=warpgroup": "do not go together; this case has skeleton=stream|",
        }.items():
            self.assert_refused(cause, "emit", "--target", "sm_80", "--knob", knob, code=2)

    def test_emit_prints_assembly_for_a_cpu(self) -> None:
        report = self.report("emit", *SMALL)
        self.assertRegex(report["source"], r"\.globa?l\s+multiply")
        self.assertIn("gccjit", report["compiler"])


class WithCompilers(CommandTest):
    def test_emit_reports_the_compile(self) -> None:
        self.environment["BESPOKE_HIPRTC"] = os.environ.get("BESPOKE_HIPRTC", "")
        for target in ["sm_80", "gfx1100"]:
            with self.subTest(target):
                errors = self.text("emit", "--target", target, *SMALL)[1]
                if "not compiled" in errors and "CI" not in os.environ:
                    self.skipTest(errors)
                self.assertRegex(
                    errors, r"compiled by .*RTC.*, [1-9]\d+ registers, 0 bytes spilled"
                )

    def test_emit_fails_if_the_compile_does(self) -> None:
        source, errors = self.finish(self.start("emit", "--target", "sm_999", *SMALL), 1)
        self.assertIn("multiply", source)
        self.assertRegex(errors, "NVRTC .* failed")
