"""Holds the source to what docs/architecture.md says of its folders, its public headers and its names."""

import re
import unittest
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "opexpand"
FILES = {
    path.relative_to(SOURCE).as_posix(): path.read_text() for path in SOURCE.rglob("*") if path.suffix in (".h", ".cc")
}
PUBLIC = set(re.findall(r"[\w/]+\.h\b", (ROOT / "cmake/PublicHeaders.cmake").read_text()))


def includes(name):
    return re.findall(r'#include "opexpand/([^"]+)"', FILES[name])


def types(text):
    """Each type that the text defines at the level of a namespace, with that namespace."""
    namespace = ""
    for match in re.finditer(
        r"^(?:namespace ([\w: ]*)\{|(?:struct|class|enum class) (\w+) [:{]|using (\w+) =)", text, re.M
    ):
        if match[1] is not None:
            namespace = match[1].strip()
        else:
            yield namespace, match[2] or match[3]


class Layout(unittest.TestCase):
    def test_a_folder_includes_only_those_above_it(self):
        order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
        self.assertCountEqual(order, [path.name for path in SOURCE.iterdir() if path.is_dir()])
        for name in FILES.keys() - {"opexpand.h"}:
            for included in includes(name):
                self.assertLessEqual(
                    order.index(included.split("/")[0]), order.index(name.split("/")[0]), f"{name}: {included}"
                )

    def test_public_headers_include_no_others(self):
        for name in PUBLIC:
            self.assertLessEqual(set(includes(name)), PUBLIC, name)

    def test_internal_types_have_names_and_namespaces_of_their_own(self):
        # Public types refer to the first, and Boost finds the others' functions beside Graph.
        named_in_public = {"Polynomial", "Dependency", "DependencyIterator"}
        homes = defaultdict(list)
        for name, text in FILES.items():
            for namespace, type_name in types(text) if name.endswith(".h") else ():
                homes[namespace.removesuffix("::inline internal"), type_name].append(name)
                if name not in PUBLIC and type_name not in named_in_public:
                    self.assertNotEqual(namespace, "opexpand", f"{type_name} in {name}")
        self.assertIn(("opexpand", "FusedGroup"), homes)
        self.assertEqual({key: files for key, files in homes.items() if len(files) > 1}, {})


if __name__ == "__main__":
    unittest.main()
