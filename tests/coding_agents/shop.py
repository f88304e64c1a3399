"""The manual's small project, and what the scripted model writes for it."""

import re
import subprocess

from tests.coding_agents.model import Read, Shell, Write
from tests.pages import ROOT, blocks

AGENTS = ("claude", "codex", "gemini")
HOW_TO = [block.code for block in blocks(ROOT / "docs/how-to/agents-overnight.md")]
BEGIN = HOW_TO[0]
CHECK = "python3 -m unittest"

TOTAL = (
    "from prices import PRICES\n\n\ndef total(basket):\n    return sum(map(PRICES.get, basket))\n"
)
TEST = """import unittest
from basket import total


class Total(unittest.TestCase):
    def test_two(self):
        self.assertEqual(total(["tea", "bun"]), 5)
"""


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def folder_in(prompt):
    return re.search("the current folder, (.*?), a git worktree", prompt)[1]


def write_total(folder):
    """Read, write and run the tests, as an agent would. Returns how that went."""
    seen = yield Read(f"{folder}/prices.py")
    yield Write(f"{folder}/basket.py", TOTAL)
    yield Write(f"{folder}/test_basket.py", TEST)
    ran = yield Shell(CHECK, folder)
    return f"I read {'the prices' if 'PRICES' in seen else seen}; {'OK' if 'OK' in ran else ran}"
