"""Code has one digest in a script, in a Jupyter kernel, and in the fresh processes of each."""

import json
from pathlib import Path

import pytest

from tests.starting.test_libraries import folder, in_a_notebook, in_a_script  # noqa: F401

DEFINITIONS = """
from __future__ import annotations
import collections, dataclasses, enum, functools, json, math, sys, typing
import numpy as np, pydantic, swarm
import rates

sys.stderr = sys.stdout
app = swarm.App("board")
WEIGHTS, SEEN, WORDS = np.arange(3.0), {}, frozenset("abcdef")

class Unit(enum.IntEnum):
    ONE = 1

class Pair(typing.NamedTuple):
    left: int = 0

@dataclasses.dataclass(frozen=True)
class Box:
    side: int = 1
    tags: list[str] = dataclasses.field(default_factory=list)

class Out(pydantic.BaseModel):
    value: float

    @pydantic.field_validator("value")
    @classmethod
    def rounded(cls, value: float) -> float:
        return round(value, 2)

BOX = Box()

@functools.cache
def factor() -> int:
    return FACTOR
"""
TASK = """
@app.task(task_type="work")
def work(n: int) -> Out:
    SEEN[n] = sum(1 for each in WORDS)
    extra = math.floor(WEIGHTS[0]) + Pair().left + rates.fee()
    return Out(value=n * factor() * Unit.ONE * BOX.side + extra)
"""
RUN = """
try:
    with app.workers(2):
        print(json.dumps([each.value for each in work.map([1, 2], job="j").results()]))
except swarm.StaleResults as error:
    print(json.dumps(error.changes))
"""


@pytest.mark.parametrize("runs", [(in_a_script, in_a_notebook), (in_a_notebook, in_a_script)])
def test_results_are_reused_until_the_code_changes(runs):
    def output(run, factor):
        *said, last = run(DEFINITIONS.replace("FACTOR", factor), TASK, RUN).splitlines()
        return said, json.loads(last)

    Path("rates.py").write_text("def fee(): return 0")
    assert output(runs[0], "2") == ([], [2, 4])
    assert output(runs[1], "(2)  # twice") == (["swarm: j: reusing 2 of 2 results"], [2, 4])
    assert output(runs[1], "3") == ([], ["the code of factor has changed"])


MODEL = """
import sys, pandas as pd, swarm
from sklearn.linear_model import LinearRegression
sys.stderr, app, LEAST = sys.stdout, swarm.App("board"), 1

@app.task
def predict(n: int) -> int:
    rows = pd.DataFrame({"a": [0, n]}).query("a >= @LEAST")
    return round(model.predict(rows.values)[0])
"""
FIT = "model = LinearRegression()\nmodel.fit([[0], [1]], [0, {}]);\n"
PREDICT = """
with app.workers(1):
    print(predict.map([1, 2], job="j", on_change="rerun").results())
"""


@pytest.mark.parametrize("run", [in_a_script, in_a_notebook])
def test_a_model_that_is_fitted_to_other_data_is_a_change(run):
    assert run(MODEL, FIT.format(2), PREDICT) == "[2, 4]\n"
    assert run(MODEL, FIT.format(2), PREDICT) == "swarm: j: reusing 2 of 2 results\n[2, 4]\n"
    assert run(MODEL, FIT.format(5), PREDICT) == "[5, 10]\n"


def test_a_notebook_may_go_back_to_an_earlier_cell():
    cells = (cell for slope in (2, 5, 2) for cell in (FIT.format(slope), PREDICT))
    assert in_a_notebook(MODEL, *cells) == "[2, 4]\n[5, 10]\n[2, 4]\n"
