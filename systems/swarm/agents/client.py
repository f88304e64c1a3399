"""The interface to a language model, and collecting a reply from a client, ours or a user's."""

import asyncio
import codecs
import io
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from swarm._util.validation import storable
from swarm.agents import errors
from swarm.agents.definitions import Model

MAX_TEXT = 1_000_000  # characters, in a message and in a reply
# Finish reasons. One that is in none of these is not trusted.
CUT_REASONS = {"length", "max_tokens", "model_length"}
_WHOLE = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "done"}
_CAUSES = {
    "content_filter": "the endpoint's content filter stopped the reply",
    "refusal": "the model refused",
    "tool_calls": "the model made a tool call, and agents have no tools",
    "function_call": "the model made a tool call, and agents have no tools",
}
# A "stop" may follow these, from the endpoint or a gateway. It does not make the reply whole.
_FINAL = {*CUT_REASONS, *_CAUSES, "abort", "error"}
_MAX_TOKEN_COUNT = 2**40
_THINK, _END_THINK = "<think>", "</think>"


@dataclass(frozen=True)
class ChatMessage:
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Usage:
    """Tokens, as the endpoint counted them."""

    prompt_tokens: int
    completion_tokens: int

    @property
    def total_tokens(self) -> int:
        """The prompt's tokens and the completion's together."""
        return self.prompt_tokens + self.completion_tokens

    def cost(self, model: Model) -> float:
        """What these tokens cost at that model's prices."""
        spent = self.prompt_tokens * model.input_cost + self.completion_tokens * model.output_cost
        return spent / 1e6


@dataclass(frozen=True)
class ChatRequest:
    model: Model
    messages: list[ChatMessage]
    temperature: float | None  # A field that is None is not sent.
    max_tokens: int
    output_schema: dict[str, Any] | None = None


@dataclass(frozen=True)
class Chunk:
    """A piece of a reply's `text` or `reasoning`.

    For each other field the last value counts, except that a `finish_reason` such as "length" or
    "content_filter" is final. An empty chunk shows that the model is still at work.
    """

    text: str = ""
    usage: Usage | None = None
    finish_reason: str | None = None
    model: str | None = None
    reasoning: str = ""


class ChatClient(Protocol):
    """Implement this, as an async generator, to reach a model in some other way."""

    def stream(self, request: ChatRequest, /) -> AsyncIterator[Chunk]:
        """Yield the reply, and return only if it is whole.

        Raise the subclass of ModelError that applies, such as RateLimited or EndpointDown. The
        caller enforces the model's timeout, by cancellation.
        """
        ...


def api_key(model: Model) -> str | None:
    """The model's API key, or None if it needs none. Raises AccessRefused if it is not set."""
    if model.api_key_env is None:
        return None
    key = os.environ.get(model.api_key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise errors.AccessRefused(f"set {model.api_key_env} to the API key of {model.name!r}")
    return key


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the answer, where a server leaves both in the text.

    Reasoning is a `<think>` block at the start. Some chat templates put the opening tag in the
    prompt, so it is also all that precedes a lone `</think>` at the start of a line.
    """
    thought, closing, answer = text.partition(_END_THINK)
    was_opened_in_prompt = closing and thought.endswith("\n") and _THINK not in thought
    if thought.lstrip().startswith(_THINK) or was_opened_in_prompt:
        return thought.strip().removeprefix(_THINK).strip(), answer.lstrip()
    return "", text


class _StreamedText(io.StringIO):
    def __init__(self) -> None:
        super().__init__()
        # JSON escapes let a server split one character over two chunks, as surrogates.
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")

    def add(self, text: str) -> None:
        piece = self._decoder.decode(text.encode("utf-16-le", "surrogatepass"))
        if self.tell() + len(piece) > MAX_TEXT:
            raise errors.BrokenStream(f"the reply ran past {MAX_TEXT:,} characters")
        self.write(piece)


class Reply:
    """What has arrived so far. It stays readable whichever way `collect` ends."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.model: str | None = None
        self.has_begun = False
        self._content, self._reasoning = _StreamedText(), _StreamedText()

    @property
    def streamed(self) -> str:
        """The text to show while the reply arrives. It only ever grows."""
        text = self._content.getvalue()
        if _THINK.startswith(text.lstrip()):
            return ""
        return split_reasoning(text)[1] if text.lstrip().startswith(_THINK) else text

    @property
    def text(self) -> str:
        return split_reasoning(self._content.getvalue())[1]

    @property
    def reasoning(self) -> str:
        return self._reasoning.getvalue() + split_reasoning(self._content.getvalue())[0]

    def check_whole(self, accept_cut: bool) -> None:
        """Raise IncompleteReply, with the cause, unless this is an answer."""
        reason, is_empty = (self.finish_reason or "stop").lower(), not self.text.strip()
        if reason not in _WHOLE | CUT_REASONS:
            cause = _CAUSES.get(reason, "the endpoint ended the reply early")
        elif is_empty and reason in CUT_REASONS:
            cause = "the reply is empty, as its tokens went on reasoning; raise max_tokens"
        elif is_empty:
            cause = "the reply is empty" + (", but for reasoning" if self.reasoning else "")
        elif reason in CUT_REASONS and not accept_cut:
            cause = "the reply was cut short; raise max_tokens, or set accept_cut_replies"
        else:
            return
        raise errors.IncompleteReply(f"{cause} (finish_reason {reason!r})")

    async def collect(
        self, client: ChatClient, request: ChatRequest, before_resend: Callable[[], Awaitable[None]]
    ) -> None:
        """Read the reply, resending if the request can be adjusted. Raises only ModelError."""
        while True:
            try:
                return await self._read(client, request)
            except errors.PromptTooLong:
                # We only estimate tokens. Drop old turns, or every later message would fail too.
                if self._content.tell() or len(request.messages) <= 2:
                    raise
                system, *turns = request.messages  # Keep the newer half of the exchanges.
                request = replace(request, messages=[system, *turns[-1 - len(turns) // 4 * 2 :]])
            except errors.ParameterRefused:
                pass  # the client leaves it out from now on
            except errors.ModelError:
                raise
            except Exception as error:
                kind = errors.ModelTimeout if isinstance(error, TimeoutError) else errors.ModelError
                raise kind(f"the model's client failed: {error!r:.1000}") from error
            await before_resend()

    async def _read(self, client: ChatClient, request: ChatRequest) -> None:
        chunks, clock = client.stream(request), asyncio.get_running_loop().time
        timeout = None if getattr(client, "enforces_timeout", False) else request.model.timeout
        try:
            async with asyncio.timeout(timeout) as silence:
                async for chunk in chunks:
                    self._add(chunk)
                    await asyncio.sleep(0)  # a client that never waits must still be stoppable
                    silence.reschedule(None if timeout is None else clock() + timeout)
        except TimeoutError:
            if not silence.expired():
                raise
            raise errors.ModelTimeout.of(request.model) from None
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()

    def _add(self, chunk: Chunk) -> None:
        self.has_begun = True
        self._content.add(chunk.text)
        self._reasoning.add(chunk.reasoning)
        if chunk.usage:
            counts = int(chunk.usage.prompt_tokens), int(chunk.usage.completion_tokens)
            if all(0 <= count < _MAX_TOKEN_COUNT for count in counts):  # budgets add these up
                self.usage = Usage(*counts)
        if (self.finish_reason or "").lower() not in _FINAL:
            self.finish_reason = _label(chunk.finish_reason) or self.finish_reason
        self.model = _label(chunk.model) or self.model


def _label(value: str | None) -> str | None:
    return storable(str(value), 1000) if value else None
