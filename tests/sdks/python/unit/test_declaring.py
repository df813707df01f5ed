"""The build rejects a child that cannot work, and names the fix."""

import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

import weir
from builder.component import looks_keyed, uses_http
from weir_runtime.problems import Mistake
from weir_runtime.signature import signature_of


@dataclass
class Odd:
    members: set[int]


class Plain:
    sensor: str


class Signatures(unittest.TestCase):
    def test_each_mistake_names_its_fix(self):
        def untyped(row) -> str: ...
        def silent(row: str): ...
        def plain(row: Plain) -> str: ...
        def odd(row: Odd) -> str: ...
        def two(row: str) -> str | bytes: ...
        def bare(row: str) -> list: ...
        def emitting(rows: list[str], out: weir.Emitter[str]) -> None: ...
        async def waiting(row: str) -> str: ...

        for function, fix in [
            (untyped, "`row` needs a type"),
            (silent, "say what it emits"),
            (plain, "use a class with `@dataclass`"),
            (odd, "field `members` of `Odd`: `set[int]` is no field type"),
            (two, "name an output for each"),
            (bare, "say what its `list` holds"),
            (emitting, "write `@weir.child(batch=True)`"),
            (waiting, "cannot be `async`"),
        ]:
            with self.subTest(function.__name__):
                with self.assertRaises(Mistake) as caught:
                    signature_of(weir.child(function))
                self.assertIn(fix, str(caught.exception))


class Imports(unittest.TestCase):
    def test_http_is_imported_only_where_the_source_uses_it(self):
        for file, source, expected in [
            ("child.py", "import weir\nweir.http.get(url)", True),
            ("child.py", "from weir import Refuse, http", True),
            ("child.py", "from weir import (\n    Refuse,\n    http,\n)", True),
            ("places/client.py", "from weir.http import get", True),
            ("child.py", "import weir  # not weir.http\nimport http", False),
            (".weir/sdk.py", "import weir.http", False),
        ]:
            with self.subTest(source), tempfile.TemporaryDirectory() as folder:
                path = Path(folder, file)
                path.parent.mkdir(exist_ok=True)
                path.write_text(source)
                self.assertEqual(uses_http(Path(folder)), expected)

    def test_the_first_guess_at_the_world_follows_the_decorator(self):
        for source, expected in [
            ("@weir.keyed\nclass A: ...", True),
            ("@keyed(outputs={})\nclass A: ...", True),
            ("# @weir.keyed\n@weir.child\ndef keyed(): ...", False),
        ]:
            with self.subTest(source), tempfile.TemporaryDirectory() as folder:
                Path(folder, "child.py").write_text(source)
                self.assertEqual(looks_keyed(Path(folder)), expected)
