"""bespoke report."""

from html.parser import HTMLParser
from pathlib import Path

from gguf_writer import Facts, Tensor, architecture_keys, write
from harness import CommandTest


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.elements: list[tuple[str, dict[str, str]]] = []
        self.texts: list[str] = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.elements.append((tag, {name: value or "" for name, value in attrs}))

    def handle_data(self, data: str) -> None:
        self.texts.append(data.strip())

    def dots(self) -> list[list[tuple[float, float]]]:
        """Of each chart, as shares of its width and height from the bottom left."""
        charts: list[list[tuple[float, float]]] = []
        for tag, attributes in self.elements:
            if tag == "svg":
                charts.append([])
            elif tag == "circle":
                x, y = (float(attributes[key].rstrip("%")) / 100 for key in ("cx", "cy"))
                charts[-1].append((x, 1 - y))
        return charts


class HtmlReport(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.output = self.folder / "my page.html"

    def test_charts_the_kernels_and_keeps_names_as_text(self) -> None:
        name = '<script>alert("&amp;")</script>'
        self.path = self.folder / "<img src=x>.gguf"
        self.model(Tensor("w"), Tensor(name.encode() + b"\xff", type_id=99, stored_bytes=32))
        problems = self.report("report", self.path, "-o", self.output)["problems"]
        page = Page(self.output)
        self.assertLessEqual({self.path.name, name + "\\xff"}, set(page.texts))
        self.assertNotIn(self.folder.name, self.output.read_text())
        for tag, attributes in page.elements:
            self.assertNotIn(tag, {"script", "img", "link"})
            self.assertFalse({"src", "href"} & attributes.keys())
        self.assertTrue(any(text.startswith("No search is stored") for text in page.texts))

        by_speed = sorted(range(len(problems)), key=lambda i: problems[i]["gmac_per_second"])
        roofline, speeds = page.dots()
        for dots in roofline, speeds:
            self.assertEqual(len(dots), len(problems))
            self.assertTrue(all(0 <= x <= 1 and 0 <= y <= 1 for x, y in dots))
            self.assertEqual([x for x, _ in dots], sorted({x for x, _ in dots}))
            self.assertEqual([dots[i][1] for i in by_speed], sorted(y for _, y in dots))

    def test_attention_is_charted_too(self) -> None:
        facts: Facts = {"block_count": 3, "embedding_length": 64, "attention.head_count": 2}
        write(self.path, [Tensor("w")], architecture_keys(facts))
        problems = self.report("report", self.path, "-o", self.output)["problems"]
        first = next(p for p in problems if p["operation"] == "attention")
        # For one token, each float16 of the cache meets one multiply.
        self.assertAlmostEqual(first["gb_per_second"] / first["gmac_per_second"], 2, places=3)
        roofline, *speeds = Page(self.output).dots()
        self.assertEqual(len(roofline), len(problems))
        self.assertEqual((len(speeds), sum(map(len, speeds))), (2, len(problems)))

    def test_draws_each_stored_search_once(self) -> None:
        self.use_cold_cache()
        self.model(Tensor("a"), Tensor("b", (64, 16)))
        self.tune_one_token(self.path)
        (search,) = self.report("report", self.path, "-o", self.output)["searches"]
        (history,) = {
            str(c["history"]) for c in self.report("cache", "list")["choices"] if c["history"]
        }
        self.assertEqual((search["name"], search["tokens"]), ("q8_0", 1))
        self.assertEqual(len(search["steps"]), history.count("{"))
        page = Page(self.output)
        self.assertIn("from 1 token", page.texts)
        self.assertEqual([len(dots) for dots in page.dots()[2:]], [1])

    def test_a_failure_loses_nothing(self) -> None:
        before = self.model().read_bytes()
        self.assert_refused("is a model", "report", "-o", self.path, code=2)
        self.assertEqual(self.path.read_bytes(), before)
        self.assert_refused("cannot write", "report", "-o", self.folder / "absent" / "page.html")
        self.assert_refused("Is a directory", "report", "-o", self.folder)
        self.assert_refused("No such file", "report", self.folder / "absent", "-o", self.output)
        self.assertFalse(self.output.exists())
        self.output.write_text("older")
        self.assert_refused("No such file", "report", self.folder / "absent", "-o", self.output)
        self.assertEqual(self.output.read_text(), "older")
