"""Collecting a reply from a client, which may be a user's, and judging whether it is whole."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable
from dataclasses import replace

from swarm._util.validation import storable
from swarm.agents.client import ChatClient, ChatRequest, Chunk, Usage
from swarm.agents.errors import (
    BrokenStream,
    IncompleteReply,
    ModelError,
    ModelTimeout,
    ParameterRefused,
    PromptTooLong,
)
from swarm.agents.prompt import MAX_TEXT, without_older_half
from swarm.agents.records import CUT_REASONS

# Finish reasons. One that is in none of these is not trusted.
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


class _StreamedText:
    def __init__(self) -> None:
        self.length = 0
        self._pieces: list[str] = []
        # JSON escapes let a server split one character over two chunks, as surrogates.
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")

    def __str__(self) -> str:
        return "".join(self._pieces)

    def add(self, text: str) -> None:
        if piece := self._decoder.decode(text.encode("utf-16-le", "surrogatepass")):
            if self.length + len(piece) > MAX_TEXT:
                raise BrokenStream(f"the reply ran past {MAX_TEXT:,} characters, and was stopped")
            self._pieces.append(piece)
            self.length += len(piece)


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
        text = str(self._content)
        if _THINK.startswith(text.lstrip()):
            return ""
        return split_reasoning(text)[1] if text.lstrip().startswith(_THINK) else text

    @property
    def text(self) -> str:
        """The answer, without reasoning."""
        return split_reasoning(str(self._content))[1]

    @property
    def reasoning(self) -> str:
        return str(self._reasoning) + split_reasoning(str(self._content))[0]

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
        raise IncompleteReply(f"{cause} (finish_reason {reason!r})")

    async def collect(
        self, client: ChatClient, request: ChatRequest, before_resend: Callable[[], Awaitable[None]]
    ) -> None:
        """Read the reply, resending if the request can be adjusted.

        Any error becomes a ModelError.
        """
        while True:
            try:
                return await self._read(client, request)
            except PromptTooLong:
                # Our count is an estimate. Trusting it would leave the conversation stuck for good.
                if self._content.length or len(request.messages) <= 2:
                    raise
                request = replace(request, messages=without_older_half(request.messages))
            except ParameterRefused:
                pass  # the client leaves it out from now on
            except ModelError:
                raise
            except Exception as error:
                kind = ModelTimeout if isinstance(error, TimeoutError) else ModelError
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
            raise ModelTimeout.of(request.model) from None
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
