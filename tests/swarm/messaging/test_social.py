import pytest

from swarm import Governance, InvalidInput, InvalidState, NotFound, PermissionDenied, Task
from swarm.messaging import FellBehind, PostType
from swarm.task_board import store_of


def said(posts):
    return [post.content for post in posts]


@pytest.mark.parametrize("kind", PostType)
def test_a_post_reads_back_as_it_was_returned(social, kind, clock):
    post = social.post("newcomer", "hello", kind.upper())
    assert (post.sender, post.post_type, post.at) == ("newcomer", kind, clock())
    assert social.feed() == social.feed(post_type=kind) == [social.get(post.seq)] == [post]


def test_channels_have_feeds_and_topics_of_their_own(social, bus):
    social.post("ada", "public", "alert")
    red = social.post("ada", "red", channel="#Builds")
    social.post("bob", "fixed", reply_to=red)
    assert said(social.feed()) == said(social.feed("*", post_type="alert")) == ["public"]
    assert said(social.feed("builds")) == ["red", "fixed"]
    assert said(social.feed("*")) == ["public", "red", "fixed"]
    assert [r.topic for r in bus.read("*")] == ["social:feed", "social:#builds", "social:#builds"]


def test_feeds_inboxes_and_threads_page_both_ways(social):
    root = social.post("ada", "0 @bob")
    posts = [root, *(social.post("ada", f"{n} @bob", reply_to=root) for n in range(1, 5))]
    for page in (
        social.feed,
        lambda **window: social.inbox("bob", **window),
        lambda **window: social.thread(posts[2], **window),
    ):
        assert page(limit=None) == posts
        assert page(limit=2) == posts[3:]
        assert page(limit=2, before=posts[3].seq) == posts[1:3]
        assert page(limit=2, before=posts[1].seq) == [root]
        assert page(before=root.seq) == []
        assert page(limit=2, after=0) == posts[:2]
        assert page(after=root.seq, before=posts[3].seq) == posts[1:3]


def test_a_directed_post_and_its_replies_are_in_no_feed_or_topic(social, bus):
    ask = social.post("ada", "ask", to="bob")
    answer = social.post("bob", "answer", reply_to=ask)
    social.post("bob", "more", reply_to=answer)
    social.post("eve", "aside", reply_to=ask)
    with pytest.raises(InvalidInput, match="stays with"):
        social.post("bob", "leak", reply_to=ask, channel="all")
    assert social.feed("*") == bus.read("*") == []
    assert said(social.inbox("ada")) == ["answer", "more", "aside"]
    assert said(social.inbox("bob")) == ["ask", "aside"]
    assert said(social.thread(answer)) == ["ask", "answer", "more", "aside"]


def test_a_directed_reply_stays_out_of_a_public_thread(social):
    public = social.post("ada", "public")
    aside = social.post("bob", "aside", to="eve", reply_to=public)
    social.post("eve", "agreed", reply_to=aside)
    social.post("bob", "open reply", reply_to=public.seq)
    assert said(social.thread(public)) == said(social.feed("*")) == ["public", "open reply"]
    assert said(social.thread(aside)) == ["aside", "agreed"]
    assert said(social.inbox("ada")) == ["open reply"]


@pytest.mark.parametrize(
    ("text", "reached"),
    [
        ("@bob, and @eve.", ("bob", "eve")),
        ("(@Bob) @bob's", ("bob",)),
        ("@worker-1: go, @zoë", ("worker-1", "zoë")),
        ("mail me@bob or use @pytest.fixture and @bobby", ()),
    ],
)
def test_a_mention_reaches_a_known_name_once(social, text, reached):
    social.join("worker-1")
    social.join("zoë")
    assert social.post("ada", text).mentions == reached
    counts = {name: social.unread_count(name) for name in social.members()}
    assert {name: count for name, count in counts.items() if count} == dict.fromkeys(reached, 1)


def test_an_unknown_recipient_is_refused_with_near_matches(social, board, bus):
    board.post(Task(task_type="demo", assignee="reviewer"))
    before = bus.last_seq()
    with pytest.raises(NotFound, match="did you mean 'reviewer'"):
        social.post("newcomer", "hi", to="reveiwer")
    with pytest.raises(NotFound, match="registered, joined, posted"):
        social.post("newcomer", "hi", to="zzz")
    assert bus.last_seq() == before


@pytest.mark.parametrize("rebuilt", [False, True])
def test_whoever_has_had_to_do_with_the_board_can_be_written_to(social, board, rebuilt):
    board.post(Task(task_id="done", task_type="demo"))
    board.post(Task(task_type="demo", assignee="assignee", run_at=4e9))
    board.complete(board.claim("done", "claimant"))
    social.post("poster", "hello")
    Governance(board).register("student")
    if rebuilt:
        store_of(board).rebuild()
    for name in ("assignee", "claimant", "poster", "student"):
        assert social.post("ada", "hi", to="@" + name).to == name
        assert name in social.members()
        assert said(social.inbox(name)) == ["hi"]


def test_a_student_or_a_paused_agent_is_refused_and_audited(social, board):
    governance = Governance(board)
    governance.register("pupil")
    governance.register("intern", "intern")
    social.post("intern", "allowed")
    governance.pause("intern", "too noisy")
    for name, cause in (("pupil", "level intern"), ("intern", "too noisy")):
        with pytest.raises(PermissionDenied, match=cause):
            social.post(name, "refused")
        entry = governance.audit_log(name)[-1]
        assert (entry.event, entry.details["action"]) == ("refused", "post")
    assert said(social.feed()) == ["allowed"]


def test_unread_posts_are_counted_until_marked(social, bus):
    posts = [social.post("ada", str(n), to="bob") for n in range(4)]
    assert social.inbox("bob", unread=True, limit=2) == posts[:2]
    assert (social.unread_count("bob"), social.unread_count("stranger")) == (4, 0)
    social.mark_read("bob", posts[1])
    social.mark_read("bob", posts[0])
    assert (social.unread_count("bob"), social.inbox("bob", unread=True)) == (2, posts[2:])
    social.mark_read("bob", 10**9)
    before = bus.last_seq()
    social.mark_read("bob")
    assert bus.last_seq() == before
    assert (social.unread_count("bob"), social.inbox("bob")) == (0, posts)
    social.post("ada", "new", to="bob")
    assert social.unread_count("bob") == 1


def test_a_post_to_a_task_follows_it_from_holder_to_holder(social, board):
    board.post(Task(task_id="t", task_type="demo"))
    early = social.post("ada", "early", to_task="t")
    social.post("ada", "later, and read", to="eve")
    social.mark_read("eve")
    claimed = board.claim("t", "bob")
    assert social.post("ada", "during", to_task="t").to == "bob"
    assert (said(social.inbox("bob")), social.unread_count("bob")) == (["early", "during"], 2)
    social.post("bob", "noted", reply_to=early)
    board.release(claimed)
    assert said(social.inbox("bob")) == ["during"]

    claimed = board.claim("t", "eve")
    assert said(social.inbox("eve", unread=True)) == ["early", "during"]
    social.mark_read("eve", early)
    assert social.unread_count("eve") == 1
    assert (said(social.inbox("ada")), social.feed("*")) == (["noted"], [])
    board.complete(claimed)
    with pytest.raises(InvalidState, match="write to eve"):
        social.post("ada", "too late", to_task="t")


def test_pruning_takes_old_posts_and_keeps_counts_true(social, board, clock):
    root = social.post("ada", "old @bob")
    social.post("ada", "old too")
    clock.advance(100)
    reply = social.post("ada", "new @bob", reply_to=root)
    board.prune(50)
    assert social.feed() == social.inbox("bob") == social.thread(reply) == [reply]
    assert (social.unread_count("bob"), social.get(root.seq)) == (1, None)
    with pytest.raises(FellBehind):
        social.feed(after=root.seq)


def test_only_a_post_can_be_answered(social, bus):
    seq = bus.publish("news", "no post")
    assert social.get(seq) is None
    for address in ({"reply_to": seq}, {"reply_to": 999}, {"to_task": "missing"}):
        with pytest.raises(NotFound):
            social.post("ada", "hi", **address)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sender": ""}, "sender"),
        ({"content": " \n"}, "some text"),
        ({"content": {"a": 1}}, "some text"),
        ({"content": "x" * 1_000_001}, "limit"),
        ({"content": " ".join(f"@n{n}" for n in range(1001))}, "different @names"),
        ({"post_type": "gossip"}, "status, insight"),
        ({"to": "bob", "channel": "x"}, "one address"),
        ({"channel": "#"}, "channel"),
        ({"channel": "a*"}, "channel"),
        ({"reply_to": "3"}, "reply_to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_post_is_refused_and_changes_nothing(social, bus, arguments, cause):
    before = bus.last_seq()
    with pytest.raises(InvalidInput, match=cause):
        social.post(**{"sender": "newcomer", "content": "hi"} | arguments)
    assert bus.last_seq() == before


@pytest.mark.parametrize(
    "text",
    ["@ada:please", "@ada...ok", "@ada--now", "_@ada_", "__@ada__:go", "请@ada", "请@Ada看一下"],
)
def test_prose_may_touch_a_mention(social, text):
    assert social.post("bob", text).mentions == ("ada",)


@pytest.mark.parametrize(
    "text",
    ["é@ada", "me_@ada", "张三@ada.org", "@ada.route", "@ada/kit", "@ada-2", "@ada_2", "@ada:2"],
)
def test_a_longer_name_or_an_address_is_no_mention(social, text):
    assert social.post("bob", text).mentions == ()


def test_the_longest_known_name_is_the_one_mentioned(social):
    social.join("ada:review")
    assert social.post("bob", "@ada:review:please").mentions == ("ada:review",)


def test_marking_read_makes_no_name_known(social):
    social.mark_read("adaa")
    assert social.members() == ["ada", "bob", "eve"]
    with pytest.raises(NotFound, match="did you mean 'ada'"):
        social.post("bob", "hello", to="adaa")


@pytest.mark.parametrize(
    ("to", "hint"),
    [("lint", "to_task='lint'"), ("task:lint", "to_task='lint'"), ("#ci", "channel='ci'")],
)
def test_a_task_or_a_channel_as_recipient_gets_a_hint(social, board, to, hint):
    board.post(Task(task_id="lint", task_type="demo"))
    with pytest.raises(NotFound, match=hint):
        social.post("ada", "hello", to=to)
