from functools import cache

import pytest

from tests.released.releases import FORMATS, RELEASE, check_out


@pytest.fixture(scope="session")
def checked_out(tmp_path_factory):
    return cache(lambda commit: check_out(commit, tmp_path_factory.mktemp("release")))


@pytest.fixture
def release(checked_out):
    """Tests show that a check can fail by breaking a copy of this."""
    return checked_out(RELEASE)


@pytest.fixture(params=FORMATS.values(), ids=[f"format {number}" for number in FORMATS])
def writer(request, checked_out):
    """The release that wrote each format."""
    return checked_out(request.param)
