"""The search's benchmark, on tables as people save them."""

import itertools
import os
import subprocess
import tempfile
import unittest
from pathlib import Path


def table(best: int = 48) -> str:
    """Words, fractions, a fixed knob, invalid combinations and failures."""
    lines = ["size,tile,method,share,fixed,ms"]
    for size, tile, method, share in itertools.product(
        range(16, 257, 16), range(1, 9), ("rows", "columns"), (0.25, 0.5)
    ):
        cost = 1 + abs(size - best) / 50 + abs(tile - 3) / 4 + share + (method == "rows")
        if size * tile <= 1024:
            lines.append(f"{size},{tile},{method},{share},4096,{cost if tile < 7 else 'failed'}")
    return "\n".join(lines) + "\n"


class Replay(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name) / "a space.csv"

    def run_on(self, text: str, *options: str | Path) -> subprocess.CompletedProcess[str]:
        self.path.write_bytes(text.encode())
        command: list[str | Path] = [os.environ["REPLAY_COMMAND"], self.path, *options]
        command += ["--evaluations=30", "--seeds=5"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def figures(self, text: str, *options: str | Path) -> list[float]:
        """The median and mean score, the share within 3%, `needs`, and random search's score."""
        done = self.run_on(text, *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [float(word.rstrip("%")) for word in done.stdout.splitlines()[-1].split()[:5]]

    def test_every_spelling_scores_the_same(self) -> None:
        clean = self.figures(table())
        self.assertEqual(clean[0], 1)
        self.assertGreater(clean[4], 1.03)
        for text in (
            "\ufeff" + table().replace("\n", "\r\n"),
            "\ufeff\n" + table().replace("\n", "\n\n") + ",,,,,",
            table().replace(",", " , ").replace("failed", "FAILED").rstrip(),
            "\n".join('"' + line.replace(",", '","') + '"' for line in table().splitlines()),
        ):
            self.assertEqual(self.figures(text), clean)

    def test_a_neighbour_saves_measurements(self) -> None:
        neighbour = self.path.with_name("neighbour.csv")
        neighbour.write_text(table(best=50))
        self.assertGreater(self.figures(table(), "--default")[3], 4)
        self.assertEqual(self.figures(table(), "--default", "--after", neighbour)[3], 1)

    def test_mistakes_are_named(self) -> None:
        for text, words in {
            table().replace(",", ";"): "parted by commas",
            table().split("\n", 1)[1]: "must name the columns",
            table() + "16,1,rows,0.25,4096,1\n": "two rows with the same knobs",
            table() + "1,1,rows,0.25,4096,slow\n": "neither a time nor 'failed'",
            table() + "1,2\n": "has 2 fields",
            "size,ms\n1,failed\n": "no row with a time",
        }.items():
            done = self.run_on(text)
            self.assertEqual(done.returncode, 2)
            self.assertIn(words, done.stderr)
