"""A scripted coding agent. It reads its prompt, adds one operation to `calc`, and has flaws.

Tasks 1, 3, 5 and 7 add a line to the same list, so they conflict. The first four take the lowest
free opcode, so they pass apart and fail together. Every fourth has a bug until the prompt shows the
failed check.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

prompt, task_id = sys.stdin.read(), os.environ["SWARM_TASK_ID"]
if task_id == "hopeless":
    Path("test_hopeless.py").write_text("assert 0.1 + 0.2 == 0.3\n")
    sys.exit()

number = int(re.search(r"Add operation (\d+)", prompt)[1])
base = re.search(r"on top of operation (\d+)", prompt)
module = Path(f"calc/op{number}.py")
others = [path.read_text() for path in Path("calc").glob("op*.py") if path != module]
taken = {int(re.search(r"OPCODE = (\d+)", text)[1]) for text in others}
has_bug = number % 4 == 0 and "CheckFailed" not in prompt and not module.exists()
module.write_text(
    (f"from calc import op{base[1]}\n" if base else "")
    + f"OPCODE = {min(set(range(4)) - taken) if number <= 4 else number}\n"
    + f"def apply(x): return x {'-' if has_bug else '+'} {number}\n"
)
subprocess.run(["maybe-kill", "agent"], check=True)
Path(f"test_op{number}.py").write_text(
    f"import unittest\nfrom calc import op{number}\n"
    "class Test(unittest.TestCase):\n"
    f"    def test_apply(self): self.assertEqual(op{number}.apply(1), {number + 1})\n"
)
if number in (1, 3, 5, 7):
    listed = re.findall(r"^op\d+$", Path("ODD").read_text(), re.MULTILINE)
    Path("ODD").write_text("".join(f"{n}\n" for n in dict.fromkeys([*listed, f"op{number}"])))
if number % 5 == 0:
    token = os.environ["SWARM_CLAIM_TOKEN"]
    sys.exit(subprocess.call(["swarm", "done", task_id, "--token", token]))
