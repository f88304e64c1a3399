from tests.browser.conftest import browser, page
from tests.cluster.conftest import coherent_mounts, hosts

__all__ = ["browser", "coherent_mounts", "hosts", "page"]
