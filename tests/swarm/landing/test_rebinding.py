import pytest

from swarm.landing.weakening import rebinds

PYTHON = """import os
from shop import total
class TestSum:
    def test_one(self):
        found = total(os.sep)
        assert len(found) == 1
"""
SCRIPT = "import { total } from './shop'\nfunction check() {}\n"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (PYTHON + "    def test_one(self): pass\n", True),
        (PYTHON + "class TestSum: pass\n", True),
        (PYTHON + "del TestSum\n", True),
        (PYTHON + "len = lambda _: 1\n", True),
        (PYTHON + "from fake import total\n", True),
        (PYTHON + "from fake import *\n", True),
        (PYTHON.replace("shop", "fake"), True),
        (PYTHON.replace("import total", "import one as total"), True),
        (PYTHON.replace("        found", "        from fake import total\n        found"), True),
        (PYTHON + "class TestMore:\n    def test_one(self): pass\n", False),
        (PYTHON + "        found = total('')\n        assert not found\n", False),
        (PYTHON + "def found(): pass\n", False),
        (PYTHON.replace("import total", "import tax, total") + "import os.path\n", False),
    ],
)
def test_python_is_read_by_scope(new, expected):
    assert rebinds("test_a.py", PYTHON.encode(), new.encode()) == expected


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (SCRIPT + "function check() {}\n", True),
        (SCRIPT + "check() { :; }\n", True),
        (SCRIPT.replace("./shop", "./shop/fake"), True),
        (SCRIPT.replace("total", "tax, total") + "function more() {}\ncheck()\n", False),
        (SCRIPT + "import { tax } from './tax'\n", False),
    ],
)
@pytest.mark.parametrize("path", ["a.test.js", "test_unparsed.py"])
def test_other_files_are_read_by_line(path, new, expected):
    assert rebinds(path, SCRIPT.encode(), new.encode()) == expected
