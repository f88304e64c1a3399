"""`python -m tests.browser.screenshots FOLDER`: light and dark, wide and narrow, empty and full."""

import sys
import tempfile
from itertools import product
from pathlib import Path

from swarm import TaskBoard
from tests.browser.chromium import chromium
from tests.browser.scene import busy_board
from tests.swarm.dashboard.rig import serving

WIDTHS = {"wide": 1360, "narrow": 400}


def shoot(browser, board, folder, name):
    with serving(board) as client:
        for scheme, (size, width) in product(("light", "dark"), WIDTHS.items()):
            page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 910})
            page.goto(client.url)
            page.wait_for_selector("#tasks li" if name == "full" else "#tasks .empty")
            if name == "full":
                page.click("#tasks .tabs >> text=Running")
                page.wait_for_selector("#tasks li .bar")
                page.evaluate("scrollTo(0, 0)")
            page.screenshot(path=folder / f"{name}-{scheme}-{size}.png", full_page=size != "wide")
            if name == "full":
                page.click("#attention a[title=port-webhooks]")
                page.wait_for_selector("#task dl")
                page.screenshot(path=folder / f"task-{scheme}-{size}.png")
            page.close()


def main(folder):
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        with TaskBoard(Path(scratch, "new/.swarm")) as board:
            shoot(browser, board, folder, "empty")
        with busy_board(Path(scratch, "shop/.swarm")) as board:
            shoot(browser, board, folder, "full")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
