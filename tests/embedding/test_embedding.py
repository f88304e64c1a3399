"""The how-to on embedding, with its real model."""

import os

from swarm import TaskBoard
from tests.pages import ROOT, blocks
from tests.support import run_script


def test_the_model_is_loaded_once_in_each_process_and_one_new_text_is_one_new_task(tmp_path):
    (block,) = blocks(ROOT / "docs/how-to/embed-texts.md")
    (script := tmp_path / "embed.py").write_text(block.code)
    code, output = run_script(script, folder=tmp_path, env=os.environ)
    assert code == 0, output
    assert output.count("loading the model") in (1, 2)
    assert "reusing 200 of 201 results" in output
    assert output.splitlines()[-1] == "The cat is asleep on the sofa."
    with TaskBoard(tmp_path / "board") as board:
        assert [task.payload for task in board.iter_tasks(parent_id="texts")][7:] == [
            {"texts": "The cat is asleep on the sofa."}
        ]
