"""What counts as a change of code."""

import importlib
import itertools
import linecache
import os
import subprocess
import sys
import types

import pytest

from swarm.app.changes import code, source

PROGRAM = '''
import functools, json, re
from dataclasses import dataclass
from enum import Enum
from math import floor as rounding
from pydantic import BaseModel
import shop_rates

RATE = 2
STOP = {"a", "the"}
PATTERN = re.compile("x+")
CACHE, calls, model = {}, [], None
UNUSED = 1

class Unit(Enum):
    KILO = 1000

@dataclass
class Settings:
    depth: int = 1

class Row(BaseModel):
    width: int = 80

class Scaler:
    OFFSET = 0
    def __init__(self, by):
        self.by, self.count = by, 0
    def __call__(self, x):
        self.count += 1
        return x * self.by + self.OFFSET

SETTINGS, scale = Settings(depth=3), Scaler(4)
STEPS = {"up": lambda x: x + 1, "down": lambda x: x - 1}

@functools.lru_cache
def helper(x):
    """Help."""
    return f"{x:>3}" if x else helper(1)

def unrelated():
    return UNUSED

def make(shift):
    def work(x, power=2):
        global model
        import shop_late
        model = model or object()
        calls.append(x)
        CACHE[x] = json.dumps([RATE, sorted(STOP), PATTERN.pattern, Unit.KILO.value, Row().width])
        total = rounding(scale(x)) ** power + shift + SETTINGS.depth + STEPS["up"](x)
        return helper(total + shop_rates.tax(x) + shop_late.FEE)
    return work

work = make(5)
'''
FILES = {
    "shop": PROGRAM,
    "shop_rates": "TAX = 7\ndef tax(x): return x * TAX\ndef other(): return 'spare'\n",
    "shop_late": "FEE = 9\n",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import the program afresh from a folder of its own, with one replacement in its text."""
    numbers = itertools.count()

    def load(old="", new=""):
        assert any(old in text for text in FILES.values())
        (folder := tmp_path / str(next(numbers))).mkdir()
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("shop")

    yield load
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("** power", "* power", "work"),
        ("power=2", "power=3", "work"),
        ("make(5)", "make(6)", "shift"),
        ("RATE = 2", "RATE = 2.0", "RATE"),
        ('"the"', '"an"', "STOP"),
        ('"x+"', '"y+"', "PATTERN"),
        ("KILO = 1000", "KILO = 1024", "Unit"),
        ("depth=3", "depth=4", "SETTINGS"),
        ("= 80", "= 72", "Row"),
        ("OFFSET = 0", "OFFSET = 1", "Scaler"),
        ("self.by +", "self.by -", "Scaler.__call__"),
        ("Scaler(4)", "Scaler(5)", "scale"),
        ("x: x + 1", "x: x + 2", "<lambda>"),
        (":>3", ":<3", "helper"),
        ("floor as", "ceil as", "rounding"),
        ("TAX = 7", "TAX = 8", "shop_rates.TAX"),
        ("x * TAX", "x + TAX", "shop_rates.tax"),
        ("FEE = 9", "FEE = 8", "shop_late.FEE"),
    ],
)
def test_a_change_to_what_is_reached_is_found_and_named(load, old, new, part):
    before, after = code.of(load().work, []), code.of(load(old, new).work, [])
    assert before.digest != after.digest
    assert [name for name in after.parts if after.parts[name] != before.parts[name]] == [part]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RATE = 2", "# A comment.\n\n\nRATE = (\n  2\n)"),
        ("calls.append(x)", "calls.append(  # why\n            x,\n        )"),
        ('"""Help."""', '"""Other words."""'),
        ('    """Help."""\n', ""),
        ("def helper(x)", "def helper(x: int) -> str"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("return UNUSED", "return None"),
        ("'spare'", "'other'"),
        ('{"a", "the"}', "{'the', 'a'}"),
    ],
)
def test_comments_layout_and_unrelated_edits_are_no_change(load, old, new):
    assert code.of(load().work, []) == code.of(load(old, new).work, [])


def test_what_a_call_leaves_behind_is_no_change(load):
    shop = load()
    before = code.of(shop.work, [])
    shop.work(1)
    assert (shop.calls, shop.scale.count, code.of(shop.work, [])) == ([1], 1, before)


def test_the_classes_of_the_annotations_count(load):
    shop, other = load(), load("depth: int = 1", "depth: int = 2")
    assert code.of(shop.unrelated, []) == code.of(other.unrelated, [])
    assert code.of(shop.unrelated, [list[shop.Settings]]) != code.of(
        other.unrelated, [list[other.Settings]]
    )


def test_a_file_edited_after_its_import_is_not_taken_for_the_code_that_runs(load):
    edited = code.of(load("** power", "* power").work, [])
    shop = load()
    with open(shop.__file__, "w") as file:
        file.write(PROGRAM.replace("** power", "* power"))
    assert code.of(shop.work, []).digest != edited.digest


def test_a_notebooks_cell_counts_as_a_file_does(load, monkeypatch):
    expected = code.of(load().work, [])
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, PROGRAM.splitlines(True), "<cell>"))
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
    for statement in source.ast.parse(PROGRAM).body:  # as IPython runs it
        exec(compile(source.ast.Module([statement], []), "<cell>", "exec"), vars(notebook))
    assert code.of(notebook.work, []) == expected


def test_code_without_source_is_compared_too():
    def digest(text):
        exec(text, scope := {"__name__": "__main__"})
        return code.of(scope["f"], []).digest

    same = digest("def f(x): return round(x, ndigits=2)")
    assert same == digest("\n\ndef f(x):\n  return round(x, ndigits=2)  # cents")
    assert same != digest("def f(x): return round(x, digits=2)")


def test_every_process_and_every_python_gives_the_same_digest(load):
    """The constant is what Python 3.11 to 3.14 give. A new one makes every stored result stale."""
    shop = load()
    script = "import shop; from swarm.app.changes import code; print(code.of(shop.work, []).digest)"
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=os.path.dirname(shop.__file__),
        env=os.environ | {"PYTHONHASHSEED": "7"},
        text=True,
    )
    assert elsewhere.strip() == code.of(shop.work, []).digest == "1860a291a0e5c14e"


@pytest.mark.parametrize(
    "text",
    [
        "@singledispatch\ndef it(x): ...\n@it.register\ndef _(x: int): return 111",
        "class S:\n __slots__ = ('a',)\n def __init__(self, a): self.a = a\nit = S(111)",
        "it = defaultdict(lambda: 111)",
        "it = ChainMap({'a': 111})",
        "it = re.compile('a111').sub",
        "it = 'x111{}'.format",
        "it = operator.itemgetter(111)",
        "it = string.Template('111')",
        "it = timezone(timedelta(minutes=111))",
        "it = configparser.ConfigParser(); it.read_dict({'s': {'k': 111}})",
        "class it:\n def f(self, n): ...\n g = partialmethod(f, 111)",
        "def it(): return it.rate\nit.rate = 111",
        "def step_a(): return 111\ndef it(n): return globals()['step_' + n]()",
        "def it(): return importlib.import_module('plug_in').f()",
        "class it:\n ALL = {}\n def __init_subclass__(c): it.ALL[0] = c\nclass S(it): N = 111",
        "class B: ...\nclass S(B):\n def f(self): return 111\ndef it(): return B.__subclasses__()",
    ],
)
def test_indirect_ways_to_reach_code_and_constants_count(text, tmp_path, monkeypatch):
    def digest(number):
        (folder := tmp_path / f"{number}-{len(os.listdir(tmp_path))}").mkdir()
        (folder / "plug_in.py").write_text(f"def f(): return {number * ('plug' in text)}")
        monkeypatch.syspath_prepend(folder)
        imports = "import configparser, importlib, operator, re, string\n" + "".join(
            f"from {name} import *\n" for name in ("collections", "datetime", "functools")
        )
        program = f"{imports}{text.replace('111', str(number))}\ndef work(): return it"
        exec(program, scope := {"__name__": "__main__"})
        try:
            return code.of(scope["work"], []).digest
        finally:
            sys.modules.pop("plug_in", None)

    assert digest(111) == digest(111) != digest(222)


@pytest.mark.parametrize(
    ("settings", "use"),
    [
        ("D = {'a': int(os.environ['N'])}", "D.setdefault('b', x)"),
        ("D = {'a': int(os.environ['N']), 'n': 0}", "settings.D['n'] += 1"),
        ("D = {'a': 111}", "D[x] = x"),
        ("D = {'a': 111}", "D['k%d' % x] = D['k', x] = D[f'k{x}'] = x"),
        ("FIRST = 111\nD = [FIRST]", "D.append('a')"),
        ("D = 111", "settings.D += x"),
        ("D = 0\ndef add(x): return 111", "settings.add(x)"),
        ("class Store:\n def add(self, x): return 111\nD = Store()", "D.add(x)"),
    ],
)
def test_what_the_code_also_changes_counts_as_it_began(settings, use, tmp_path, monkeypatch):
    def digest(number):
        (folder := tmp_path / str(len(os.listdir(tmp_path)))).mkdir()
        (folder / "settings.py").write_text("import os\n" + settings.replace("111", number))
        (folder / "user.py").write_text(f"import settings\nfrom settings import D\ndef f(x): {use}")
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("N", number)
        function = importlib.import_module("user").f
        del sys.modules["user"]
        before = code.of(function, []).digest
        function(1)
        after = code.of(function, []).digest
        del sys.modules["settings"]
        assert before == after
        return before

    assert digest("111") == digest("111") != digest("222")


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    """The digest of `f` in a module with this text, imported afresh."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    numbers = itertools.count()

    def digest_of(text, **options):
        (tmp_path / f"{(name := f'loaded_{next(numbers)}')}.py").write_text(IMPORTS + text)
        importlib.invalidate_caches()
        function = importlib.import_module(name).f
        digest = code.of(function, [], **options).digest
        del sys.modules[name]
        return digest

    return digest_of


IMPORTS = "from datetime import *\nimport csv, json, os, pathlib, random, tempfile, time, uuid\n"


@pytest.mark.parametrize(
    "text",
    [
        "T = json.load(open('data/t.json'))\ndef f(x): T[x] = 1",
        "D = pathlib.Path('data')\nT = json.loads((D / 't.json').read_text())\ndef f(x): T.pop(x)",
        "T = csv.reader((pathlib.Path(__file__).parent / 'data/t.json').read_text())\ndef f(): T",
    ],
)
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_data_that_is_loaded_on_import_counts(digest_of, tmp_path, text):
    (tmp_path / "data").mkdir()
    (table := tmp_path / "data/t.json").write_text('{"a": 1}')
    before = digest_of(text)
    table.write_text('{"a": 1}')
    assert digest_of(text) == before != digest_of(text, loaded_by=0)
    table.write_text('{"a": 2}')
    assert digest_of(text) != before


def test_an_object_that_has_no_plain_value_counts_by_how_it_is_made(digest_of):
    text = "MODEL = random.Random({})\ndef f(): return MODEL.random()"
    assert digest_of(text.format(1)) == digest_of(text.format(1)) != digest_of(text.format(2))


ARGUMENTS = """import argparse, sys
sys.argv[1:] = "{}".split()
parser = argparse.ArgumentParser()
parser.add_argument("-s", "--seed")
M = random.Random(parser.parse_known_args()[0].seed)"""


@pytest.mark.parametrize(
    ("setup", "counts"),
    [
        ("M = random.Random()\nM.seed(111)", True),
        ("M = random.Random()\nM.rate = 111", True),
        ("M = random.Random()\nfor n in [111]: M.seed(n)", True),
        ("rows = []\nrows.append(111)\nM = random.Random(rows[0])", True),
        ("def make(): return random.Random(111)\nM = make()", True),
        ("def scale(v): return v * 111\nM = map(scale, [])", True),
        ("with memoryview(b'111') as view: M = random.Random(bytes(view))", True),
        ("M = random.Random()\nif 111 > 200: M.seed(1)", True),
        ("M = random.Random()\nM.fit = M.seed\nhistory = M.fit(111)", True),
        ("def tune(it, n): it.seed(n)\nM = random.Random()\ntune(M, 111)", True),
        ("def load():\n global M\n n = 111\n M = random.Random(n)\nload()", True),
        ("def go(): dict(job='b')\nM = random.Random()\ndict(job='a')\nM.seed(111)\ngo()", True),
        (ARGUMENTS.format("--seed=111 a"), True),
        (ARGUMENTS.format("-s 111 a"), True),
        (ARGUMENTS.format("--seed 1 a 111 --processes 111"), False),
        ("def go(): dict(job='a map')\nM = random.Random()\ngo()\nM.seed(111)", False),
        ("D = {'n': 1}\nM = random.Random(D['n'])\nD['inputs'] = 111", False),
        ("def other():\n M = 111\nM = random.Random()\nother()", False),
        ("import threading\nM = threading.Semaphore(111)", False),
        ("import sys\nsys.argv[1:] = ['111']\nM = random.Random(sys.argv[1])", True),
        ("import io\nM = io.StringIO()\nM.write('111')", False),
        ("import logging\nM = logging.getLogger('m')\nM.debug('111')", False),
        ("M = random.Random()\ndict(job='a map')\nM.seed(111)", False),
        ("n = 111\ndef make(n): return random.Random(n)\nM = make(1)", False),
    ],
)
def test_all_that_sets_an_object_up_counts_and_nothing_else(digest_of, monkeypatch, setup, counts):
    monkeypatch.setattr(sys, "argv", ["script"])
    text = setup + "\ndef f(): return M"
    assert digest_of(text) == digest_of(text)
    assert (digest_of(text) != digest_of(text.replace("111", "222"))) is counts


@pytest.mark.parametrize(
    "use", ["import maker\nM = maker.make()", "from maker import make\nM = make()"]
)
def test_set_up_is_followed_into_other_modules(digest_of, tmp_path, use):
    digests = []
    for seed in (1, 1, 22):
        (tmp_path / "maker.py").write_text(
            f"import random\ndef make(): return random.Random({seed})"
        )
        digests.append(digest_of(use + "\ndef f(): return M"))
        del sys.modules["maker"]
    assert digests[0] == digests[1] != digests[2]


OPTIONS = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--seed")
parser.add_argument("--out-file", default="out.txt")
def make(): return random.Random(parser.parse_args([]).{})"""
FIELDS = """class Config:
    seed: int = 1
    out: str = "out.txt"
def make(): return random.Random(Config.{})"""


@pytest.mark.parametrize(
    ("setup", "counts"),
    [
        ("OUT = 'out.txt'\ndef make():\n open(OUT, 'a').close()\n return random.Random()", False),
        ("log = getLogger('out.txt')\ndef make(): return random.Random(log.info('made'))", False),
        ("def make(): return random.Random(pathlib.Path('out.txt').read_text())", True),
        (OPTIONS.format("seed"), False),
        (OPTIONS.format("out_file"), True),
        (FIELDS.format("seed"), False),
        (FIELDS.format("out"), True),
    ],
)
def test_a_file_counts_only_if_set_up_may_load_it(digest_of, tmp_path, setup, counts):
    text = f"from logging import getLogger\n{setup}\nM = make()\ndef f(): return M"
    (tmp_path / "out.txt").write_text("1")
    before = digest_of(text)
    (tmp_path / "out.txt").write_text("22")
    assert (digest_of(text) != before) is counts


def test_a_notebook_counts_its_cells_as_they_last_ran(monkeypatch):
    def run(cell):
        monkeypatch.setitem(linecache.cache, cell, (0, None, [cell], cell))
        history.append(cell)
        exec(compile(cell, cell, "exec"), scope)
        return code.of(scope["f"], []).digest

    scope, history = {"__name__": "__main__"}, []
    monkeypatch.setattr(sys.modules["__main__"], "_ih", history, raising=False)
    run("import random\ndef f(): return M")
    first, second = run("M = random.Random(1)"), run("M = random.Random(2)")
    assert len({first, second, run("M.seed(3)")}) == 3
    assert run("M = random.Random(1)") == first
    assert run("rows = [1]\nM = random.Random(rows[0])") == run("rows.count(1)")


@pytest.mark.parametrize("use", ["rows.query('a > @LIMIT')", "rows.sql('select * FROM LIMIT')"])
def test_a_variable_that_only_a_query_names_counts(digest_of, use):
    text = "LIMIT = {}\ndef f(rows): return " + use
    assert digest_of(text.format(1)) != digest_of(text.format(2))


@pytest.mark.parametrize(
    "use", ["def f(row): row.rate = C.rate", "class f:\n def set(self): self.rate = C.rate"]
)
def test_an_attribute_counts_though_another_objects_is_assigned(digest_of, monkeypatch, use):
    text = (
        "class Config:\n def __init__(self): self.rate = os.environ['RATE']\nC = Config()\n" + use
    )
    digests = []
    for rate in "112":
        monkeypatch.setenv("RATE", rate)
        digests.append(digest_of(text))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("value", "is_same"),
    [
        ("uuid.uuid4()", True),
        ("f'run-{uuid.uuid4().hex[:8]}'", True),
        ("time.time()", True),
        ("datetime.now(UTC)", True),
        ("pathlib.Path(tempfile.mkdtemp(dir='.')) / 'x'", True),
        ("datetime.now().isoformat()", False),
        ("os.environ.get('RUN', uuid.uuid4().hex)", False),
    ],
)
def test_a_constant_that_each_process_draws_is_no_change(digest_of, value, is_same):
    text = f"RUN = {value}\ndef f(): return RUN"
    assert (digest_of(text) == digest_of(text)) is is_same


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_table_counts_by_its_rows(digest_of, monkeypatch, library):
    pytest.importorskip(library)
    text = f"import {library}\nT = {library}.DataFrame({{'a': [os.environ['N']]}})\ndef f(): T"
    digests = []
    for number in "112":
        monkeypatch.setenv("N", number)
        digests.append(digest_of(text))
    assert digests[0] == digests[1] != digests[2]
