import itertools
from fnmatch import fnmatchcase

import pytest

from swarm._rules.resources import overlap
from tests.swarm.operations.kit import claimed, ids, job, race


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("gpu:0", "gpu:0", True),
        ("gpu:1", "gpu:10", False),
        ("gpu:*", "gpu:0", True),
        ("src/db/**", "src/db/a.py", True),
        ("src/db/**", "src/db/deep/er/a.py", True),
        ("src/db/**", "src/dbx/a.py", False),
        ("src/**", "**/*.py", True),
        ("src/*.py", "src/db/a.py", False),
        ("src/*.py", "src/*.md", False),
        ("src/a*", "src/*z", True),
        ("src/db", "src/db/a.py", True),
        ("src/db", "src/*/a.py", True),
        ("src/db", "src/db/*.py", True),
        ("src/db", "src/db/**/*.py", True),
        ("src/", "**/a.py", True),
        ("./src//x/../a.py", "src\\a.py", True),
        ("src/[ab].py", "src/a.py", True),
        ("src/{a,b}.py", "src/b.py", True),
        ("{src/a,lib/b}.py", "lib/b.py", True),
        ("*a" * 40 + "b", "a" * 200, False),
    ],
)
def test_overlap(first, second, expected):
    assert overlap(first, second) == overlap(second, first) == expected


def test_two_patterns_overlap_exactly_when_some_name_matches_both():
    def words(letters, longest):
        return [
            "".join(w) for n in range(longest) for w in itertools.product(letters, repeat=n + 1)
        ]

    names = words("ab", 6)
    matches = {p: {name for name in names if fnmatchcase(name, p)} for p in words("ab*?", 3)}
    for first, second in itertools.combinations(matches, 2):
        assert overlap(first, second) == bool(matches[first] & matches[second]), (first, second)


def test_a_claim_skips_to_the_next_task_that_fits(board):
    claimed(board, "holder", resources=["src/db/**"])
    board.post(job("clash", resources=["gpu:0", "src/db/a.py"], priority=0))
    board.post_many([job("fits", resources=["src/ui/a.py"]), job("same", resources=["src/ui/**"])])
    assert ids(board.get_pending()) == ["fits", "same"]
    assert board.claim("clash", "bob") is None
    assert ids(board.claim_many("bob", 5)) == ["fits"]


def test_a_waiting_broad_task_does_not_hide_narrow_ones_that_fit(board):
    holder = claimed(board, "holder", resources=["src/**"])
    board.post(job("broad", "other", resources=["src/**"]))
    board.post_many(job(name, resources=[name, f"src/{name}.py"]) for name in "ab")
    assert board.claim_next("bob") is None
    board.complete(holder)
    assert board.claim_next("bob", "work").task_id == "a"
    assert ids(board.claim_many("bob", 5)) == ["b"]


@pytest.mark.parametrize("verb", ["complete", "fail", "release", "hold", "cancel"])
def test_resources_are_freed_with_the_claim(board, verb):
    claimed(board, resources=["gpu"])
    board.post(job("next", resources=["gpu"], priority=0))
    assert board.claim_next("bob") is None
    assert getattr(board, verb)("t", *["words"] * (verb in ("fail", "hold")))
    assert board.claim_next("bob").task_id == "next"


def test_a_claim_revokes_the_lapsed_claim_whose_resources_it_needs(board, clock):
    old = claimed(board, "old", resources=["src/**"])
    bystander = claimed(board, "bystander", resources=["docs/**"])
    board.post(job("new", resources=["src/a.py"], priority=0))
    clock.advance(900)
    assert board.claim_next("bob").task_id == "new"
    assert not board.heartbeat(old)
    assert board.get("old").status == "PENDING"
    assert board.complete(bystander)
    assert board.claim_next("cy") is None


def test_racing_threads_never_hold_overlapping_resources(board):
    patterns = ["src/**", "src/a.py", "src/*.py", "**/a.py"]
    board.post_many(job(f"t{n}", resources=[patterns[n % 4]]) for n in range(8))
    for _ in range(8):
        [winner] = filter(None, race(4, lambda n: board.claim_next(f"agent-{n}")))
        assert board.complete(winner)


def test_a_path_as_macos_or_windows_writes_it_is_the_same_resource():
    assert overlap("caf\u00e9.md", "cafe\u0301.md")
    assert overlap("src\\db\\", "**/*.py")
