"""Follows the tutorial in docs/formats.md."""

import os
import re
import shlex
from pathlib import Path

from harness import CommandTest

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL = (ROOT / "docs/formats.md").read_text().partition("## Tutorial")[2].partition("\n## ")[0]


def blocks(language: str) -> list[str]:
    found = re.findall(r"^```(\w*)\n(.*?)^```$", TUTORIAL, re.MULTILINE | re.DOTALL)
    return [text for kind, text in found if kind == language]


class Tutorial(CommandTest):
    def test_each_step(self) -> None:
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.folder)
        names = re.findall(r"Save this as `(.*?)`", TUTORIAL)
        for name, text in zip(names, blocks(""), strict=True):
            self.assertEqual(text, (ROOT / "examples" / name).read_text())
            self.assertLessEqual(text.count("\n"), 20)
            Path(name).write_text(text)

        lines = [shlex.split(line)[1:] for line in "".join(blocks("sh")).splitlines()]
        listed, checked, tuned, timed, other = (self.report(*line) for line in lines)
        self.assertEqual(listed["formats"][-1]["bits_per_weight"], 4.5)
        for report, name in (checked, "nf4"), (other, "gptq3"):
            self.assertEqual(
                [(p["format"], p["passed"]) for p in report["problems"]], [(name, True)]
            )
        self.assertEqual({p["format"] for p in tuned["problems"]}, {"nf4"})
        self.assertEqual(timed["problems"][0]["knobs"], tuned["problems"][0]["knobs"])

        path = Path("gptq3.format")
        path.write_text(path.read_text().replace("51 bytes", "50 bytes"))
        self.assertEqual([self.text(*lines[-1], code=1)[1]], blocks("text"))
