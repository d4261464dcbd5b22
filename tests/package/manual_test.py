"""Holds the manual to the files that the test `package` builds and runs, and to its own links."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
PROGRAM = ROOT / "tests/package/manual/program.cc"


def squeezed(text):
    return re.sub(r"\s", "", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


class Manual(unittest.TestCase):
    def test_each_snippet_of_cpp_is_built(self):
        built = squeezed("".join(path.read_text() for path in (PROGRAM, *ROOT.glob("examples/**/*.cc"))))
        snippets = [(page, text) for page in PAGES for text in re.findall(r"```cpp\n(.*?)```", page.read_text(), re.S)]
        self.assertGreater(len(snippets), 8)
        self.assertEqual([(page.name, text) for page, text in snippets if squeezed(text) not in built], [])

    def test_the_tutorial_quotes_its_other_files_as_they_are(self):
        for name in ("model.onnxtxt", "rules.onnxtxt", "my_npu.toml"):
            self.assertIn((ROOT / "examples/snake" / name).read_text(), (ROOT / "docs/rules.md").read_text())

    def test_each_header_that_a_user_is_shown_is_included(self):
        shown = "".join(page.read_text() for page in PAGES if page.name not in ("architecture.md", "CHANGELOG.md"))
        shown = shown.replace((ROOT / "docs/testing.md").read_text(), "")
        headers = set(re.findall(r"[\w/]+\.h\b", shown))
        self.assertIn("opexpand/opexpand.h", headers)
        self.assertEqual({name for name in headers if f"{name.lstrip('/')}>" not in PROGRAM.read_text()}, set())

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(
                r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
            ):
                with self.subTest(page=page.name, link=path, anchor=anchor):
                    linked = page.parent / path if path else page
                    self.assertTrue(linked.exists())
                    self.assertTrue(not anchor or anchor in anchors(linked))


if __name__ == "__main__":
    unittest.main()
