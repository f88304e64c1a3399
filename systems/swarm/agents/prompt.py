"""The words that a model is sent, and how many of them fit. No I/O."""

import string
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from swarm._util.secrets import mask
from swarm._util.validation import as_text, storable
from swarm.agents.client import MAX_TEXT, ChatMessage
from swarm.agents.definitions import AgentProfile, AgentRequest, Personality, Role
from swarm.agents.errors import PromptTooLong
from swarm.agents.profiles import Agent
from swarm.task import Task

_TEMPLATE_TOKENS = 8  # the tokens that a chat template puts around a message
_SHORTEST_RESULT = 40
_REPAIR_TOKENS = 100  # kept free, to say what was wrong with a reply
_QUOTED_IN_REPAIR = 8000
_PROSE = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))


def estimate_tokens(text: str) -> int:
    """An estimate, made without a tokenizer.

    A token is about four characters of English, two bytes of other scripts, or one digit or sign.
    """
    data = text.encode(errors="replace")
    prose, wide = len(data) - len(data.translate(None, _PROSE)), len(data.translate(None, _ASCII))
    return _TEMPLATE_TOKENS + (prose + 3) // 4 + (wide + 1) // 2 + len(data) - prose - wide


def system_prompt(who: AgentRequest | AgentProfile, personality: Personality, role: Role) -> str:
    marked = [
        f"{trait} {score:g}"
        for trait, score in personality.scores.items()
        if score != 50 or trait in personality.traits
    ]
    lines = [f"You are {who.name}.", who.description, role.description]
    if marked:
        lines.append(f"Your traits, from 0 (least) to 100 (most): {', '.join(marked)}.")
    if role.constraints:
        lines += ["Keep to these rules:", *(f"- {rule}" for rule in role.constraints)]
    return "\n".join(filter(None, [*lines, personality.instructions]))


def _system(agent: Agent) -> ChatMessage:
    return ChatMessage("system", system_prompt(agent.profile, agent.personality, agent.role))


def _tokens_left(agent: Agent, schema_instruction: str = "") -> int:
    """The tokens left for the conversation, beside the instructions and the reply."""
    reserved = agent.profile.max_tokens + estimate_tokens(_system(agent).content)
    if schema_instruction:
        reserved += estimate_tokens(schema_instruction) + _REPAIR_TOKENS
    return agent.model.context_limit - reserved


def chat_prompt(
    agent: Agent, message: str, newest_first: Iterable[tuple[str, str]]
) -> list[ChatMessage]:
    """The system prompt, as many whole exchanges as fit, and the message."""
    left = _tokens_left(agent) - estimate_tokens(message)
    if left < 0:
        raise PromptTooLong(
            f"the message is about {-left:,} tokens too long for {agent.name!r}; shorten it, lower "
            f"max_tokens, or raise the context_limit of {agent.model.name!r}"
        )
    backwards = [ChatMessage("user", message)]
    for asked, answered in newest_first:
        left -= estimate_tokens(asked) + estimate_tokens(answered)
        if left < 0:
            break
        backwards += [ChatMessage("assistant", answered), ChatMessage("user", asked)]
    return [_system(agent), *reversed(backwards)]


def repair_messages(message: str, reply: str, fault: str) -> Iterator[str]:
    """Ways to ask again, longest first. Each has the whole question, since a model that saw only
    the fault would invent an answer."""
    for again in (
        f"You replied:\n{storable(reply, _QUOTED_IN_REPAIR)}\n\nBut {fault}",
        f"Last time, {fault:.200}",
    ):
        if len(repair := f"{message}\n\n{again}\nAnswer again, and correct that.") <= MAX_TEXT:
            yield repair


def task_message(agent: Agent, task: Task, results: Mapping[str, Any], instruction: str) -> str:
    """The task in words, after the results of its dependencies. `instruction` is the schema's.

    If that does not fit, this raises PromptTooLong, unless the agent accepts cut input. Then the
    longest results lose their middles, visibly.
    """
    tokens = _tokens_left(agent, instruction)
    ask = [task.description or f"Do this {task.task_type} task."]
    ask += [
        f"{key}: {as_text(value)}" for key, value in task.payload.items() if key != "output_schema"
    ]
    for note in task.notes:
        if note.question:
            ask.append(f"Question: {note.question}")
        ask.append(f"Note: {note.text}")
    texts = {name: mask(as_text(_without_metadata(result))) for name, result in results.items()}
    limit = max(map(len, texts.values()), default=0)
    while True:
        shown = [f"Result of {name}:\n{storable(text, limit)}" for name, text in texts.items()]
        message = "\n\n".join([*shown, "\n".join(ask)])
        fits = len(message) <= MAX_TEXT and estimate_tokens(message) <= tokens
        if fits or limit <= _SHORTEST_RESULT:
            return message
        if not agent.profile.accept_cut_input:
            raise PromptTooLong(
                f"with the results of its dependencies this task has {len(message):,} characters, "
                f"too many for {agent.name!r}; split the work, raise the context_limit of "
                f"{agent.model.name!r}, or set the agent's accept_cut_input"
            )
        limit = max(_SHORTEST_RESULT, limit * 3 // 4)


def _without_metadata(result: Any) -> Any:
    """Only the text of another agent's result, since its ids and counts are no use to a model."""
    by_agent = isinstance(result, dict) and {"execution_id", "text", "vote"} <= result.keys()
    return result["text"] if by_agent else result
