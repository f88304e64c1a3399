import pytest

from tests.swarm.worker.rig import Rig


@pytest.fixture
def rig(live_board, tmp_path, monkeypatch):
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    rig = Rig(live_board, folder)
    yield rig
    rig.close()
