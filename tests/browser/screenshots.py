"""`python -m tests.browser.screenshots FOLDER`: each view, light and dark, wide and narrow."""

import sys
import tempfile
from itertools import product
from pathlib import Path
from urllib.parse import urlencode

from swarm import TaskBoard
from tests.browser.chromium import chromium
from tests.browser.scene import RELEASE, SURVEY, busy_board
from tests.swarm.dashboard.rig import serving

SIZES = {"wide": {"width": 1360, "height": 1000}, "narrow": {"width": 400, "height": 860}}
# By name: the view's address, and what shows that it has loaded.
EMPTY = {"empty": ({}, "#tasks .empty code")}
BUSY = {
    "full": ({"status": "RUNNING"}, "#tasks li .bar"),
    "job": ({"parent": RELEASE}, "#job .node"),
    "table": ({"parent": SURVEY, "sort": "-result.peak"}, "#table tbody tr"),
    "report": ({"report": "12h"}, "#report .totals"),
    "approval": ({"task": "migrate-staging"}, "#task .to-decide"),
    "failed": ({"task": "port-webhooks"}, "#task dl"),
    "question": ({"task": "drop-column"}, "#task dl"),
    "review": ({"task": "fix-export"}, "#task .diff"),
}


def shoot(browser, board, folder, views):
    with serving(board) as client:
        for scheme, size, name in product(("light", "dark"), SIZES, views):
            address, loaded = views[name]
            page = browser.new_page(color_scheme=scheme, viewport=SIZES[size])
            page.goto(f"{client.url}#{urlencode(address)}")
            page.wait_for_selector("#connection[data-tone=live]")
            page.wait_for_selector(loaded)
            if "parent" in address:
                page.evaluate("document.querySelector('#job').scrollIntoView()")
            is_whole = size == "narrow" and not address.keys() & {"task", "parent"}
            page.screenshot(path=folder / f"{name}-{scheme}-{size}.png", full_page=is_whole)
            if name == "job":
                page.locator("#graph").screenshot(path=folder / f"graph-{scheme}-{size}.png")
            if name == "table":
                page.locator("#table").screenshot(path=folder / f"rows-{scheme}-{size}.png")
            page.close()


def main(folder):
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        with TaskBoard(Path(scratch, "new/.swarm")) as board:
            shoot(browser, board, folder, EMPTY)
        with busy_board(Path(scratch, "shop")) as board:
            shoot(browser, board, folder, BUSY)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
