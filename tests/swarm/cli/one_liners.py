"""One-liners, and what GNU parallel prints for them. `make test-parallel` holds it to that too."""

import shlex
from typing import NamedTuple

SHOW = "printf [%s]"


class Case(NamedTuple):
    line: str  # for `-j 2 -k`
    stdout: bytes
    stdin: bytes = b""

    @property
    def words(self):
        return shlex.split(self.line)


FILES = {"letters": b"a\nb\n", "numbers": b"1\n\n3\n", "caf\udce9 1.txt": b"\xff\x00\r\n"}
PATHS = "a.b.c .rc d/.x d.e/f a/b/ / /a a. a//b ./x.y d/.. //a"
CASES = [
    Case("echo", b"one\n two  words \n$(id); *\none\n", b"one\n two  words \n$(id); *\none"),
    Case("echo {#}:{} ::: a a '' '{}'", b"1:a\n2:a\n3:\n4:{}\n"),
    Case(f"{SHOW} {{.}} ::: {PATHS}", b"[a.b][][d/][d.e/f][a/b/][/][/a][a][a//b][./x][d/.][//a]"),
    Case(f"{SHOW} {{/}} ::: {PATHS}", b"[a.b.c][.rc][.x][f][][][a][a.][b][x.y][..][a]"),
    Case(f"{SHOW} {{//}} ::: {PATHS}", b"[.][.][d][d.e][a][/][/][.][a][.][d][/]"),
    Case(f"{SHOW} {{/.}} ::: {PATHS}", b"[a.b][][][f][][][a][a][b][x][.][a]"),
    Case("echo {2} {1.} {-1/} ::: a.x b.y ::: d/1", b"d/1 a 1\nd/1 b 1\n"),
    Case(f"{SHOW} x{{.}}y ::: a.1 ::: b.2 c.3", b"[xa][by][xa][cy]"),
    Case("echo ::: a b c :::+ 1 2 ::: x y", b"a 1 x\na 1 y\nb 2 x\nb 2 y\n"),
    Case("echo :::: letters -", b"a z\nb z\n", b"z\n"),
    Case("echo {1}={2} ::: a b c ::::+ numbers", b"a=1\nb=\nc=3\n"),
    Case("echo :::", b""),
    Case("'echo {} and' {.} ::: a.b", b"a.b and a\n"),
    Case(f"--colsep , {SHOW} {{3}} {{}}", b"[c][a][b][c][][d][][]", b"a, b ,c\nd,,\n"),
    Case(f"-C ' +' {SHOW}", b"[][a][b]", b" a  b\n"),
    Case(r"--colsep '\t' echo {2}", b"b c\n", b"a\tb c\n"),
    Case("--header : --colsep , echo {to.} {from} {#}", b"b a 1\n", b"from,to\na,b.c\n"),
    Case(f"--header : {SHOW} {{b}} {{a}}", b"[2][ 1]", b"a\tb\n 1\t2\n"),
    Case("--header : echo {size}{unit} ::: size 1 2 ::: unit k", b"1k\n2k\n"),
    Case("-n 2 echo {#} x{}y {2} ::: a b c", b"1 xa by b\n2 xcy\n"),
    Case(f"-q -n2 {SHOW} {{2}} {{1}} ::: a b c", b"[b][a][][c]"),
    Case("-n2 echo ::: a b c ::: 1", b"a 1 b 1\nc 1\n"),
    Case("-n0 echo {#} ::: a b", b"1\n2\n"),
    Case(f"-0 {SHOW}", b"[a\nb][ ][c\r]", b"a\nb\0 \0c\r\0"),
    Case("cat", b"\xff\x00\r\n", b"caf\xe9 1.txt\n"),
    Case("--tag echo {.} ::: 'caf\udce9 1.txt'", b"caf\xe9 1.txt\tcaf\xe9 1\n"),
    Case(r"-q --tag printf 'x\n\ny\rz%.0s' ::: 'a b'", b"a b\tx\na b\t\na b\ty\ra b\tz"),
    Case("--tag --colsep , echo {1} ::: 'a, b'", b"a b\ta\n"),
    Case("--line-buffer --tag seq ::: 2 1", b"2\t1\n2\t2\n1\t1\n"),
    Case("-q echo {} '>' '|' ::: a", b"a > |\n"),
    Case("grep -c a ::: letters numbers letters", b"1\n0\n1\n"),
    Case("-j1 echo {%} {} ::: a b", b"1 a\n1 b\n"),
    Case("-j1 --halt now,fail=1 expr ::: 1 0 2", b"1\n0\n"),
    Case("-j1 --halt soon,fail=2 expr ::: 0 1 00 2", b"0\n1\n00\n"),
    Case("-j1 --halt now,success=1 expr ::: 0 1 2", b"0\n1\n"),
    Case("-j1 --halt soon,done=50% expr ::: 0 1 2 3", b"0\n1\n"),
    Case("--dry-run mv {} {.}.md ::: 'a b.txt' c.txt", b"mv 'a b.txt' 'a b'.md\nmv c.txt c.md\n"),
    Case(
        "--dry-run --tag echo ::: \"'s\" '' a=b", b"'s\techo \"'\"'s'\n\techo ''\na=b\techo 'a=b'\n"
    ),
    Case("--dry-run -q echo 'a b' x{} {%} ::: 'y z'", b"echo 'a b' 'xy z' 1\n"),
]


def write_files(folder):
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
