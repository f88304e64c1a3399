"""The official `openai` client, against any endpoint that speaks its chat completions."""

import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import openai
import openai.resources.chat  # or the first request would import it, on the event loop
from openai.types.chat import ChatCompletionChunk

from swarm.agents.client import ChatRequest, Chunk, Usage
from swarm.agents.errors import BrokenStream, ModelError, PromptTooLong, RateLimited
from swarm.agents.parts import Model

_NO_KEY = "unused"  # given none, the client would send OPENAI_API_KEY to whatever the endpoint is
_TRUST = httpx2.create_ssl_context()  # once: it costs more than all the rest of a request
_OVERFLOWS = ("context_length_exceeded", "exceed_context_size", "maximum context length")


class OpenAIClient:
    """A connection for each reply, so that it serves any event loop. It never retries."""

    async def stream(self, request: ChatRequest, /) -> AsyncIterator[Chunk]:
        model, key = request.model, _key(request.model)
        began = finished = False
        try:
            async with openai.AsyncOpenAI(
                base_url=model.endpoint,
                api_key=key,
                timeout=None,
                max_retries=0,
                http_client=openai.DefaultAsyncHttpxClient(verify=_TRUST),
            ) as client:
                events = await client.chat.completions.create(**_arguments(request))
                began = True
                async with events:
                    async for event in events:
                        chunk = _chunk(event)
                        finished |= chunk.finish_reason is not None
                        yield chunk
        except openai.APIError as error:
            raise _explain(error, model, key, began) from error
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            if not began:
                raise
            raise BrokenStream(f"{model.endpoint} sent something unreadable: {error}") from error
        if not finished:  # the client takes a connection that just closes for a normal end
            raise BrokenStream(f"the stream from {model.endpoint} ended before the reply did")


def _key(model: Model) -> str:
    if model.api_key_env is None:
        return _NO_KEY
    key = os.environ.get(model.api_key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ModelError(f"set {model.api_key_env} to the API key of the model {model.name!r}")
    return key


def _arguments(request: ChatRequest) -> dict[str, Any]:
    return {
        "model": request.model.model_name,
        "messages": [{"role": m.role, "content": m.content} for m in request.messages],
        "temperature": request.temperature,
        request.model.output_parameter: request.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _chunk(event: ChatCompletionChunk) -> Chunk:
    """The client validates nothing, so any field may be missing."""
    text, finish_reason, usage = "", None, None
    if event.choices:
        delta, finish_reason = event.choices[0].delta, event.choices[0].finish_reason
        text = (delta and (delta.content or delta.refusal)) or ""
    if not isinstance(text, str):
        raise TypeError("the content is not text")
    if event.usage:
        counts = event.usage.prompt_tokens, event.usage.completion_tokens
        usage = Usage(*counts) if all(isinstance(count, int) for count in counts) else None
    return Chunk(text, usage, finish_reason or None, event.model or None)


def _explain(error: openai.APIError, model: Model, key: str, began: bool) -> ModelError:
    where, said = model.endpoint, str(error.__cause__ or "") or error.message
    if isinstance(error, openai.APIStatusError):
        # The client's message leaves out a body that is not in OpenAI's own form.
        in_form = isinstance(error.body, dict) and error.body.get("message")
        said = error.message if in_form or not error.body else f"{error.message} - {error.body}"
    if model.api_key_env:  # some endpoints quote the key that they refuse
        said = said.replace(key, f"${model.api_key_env}")
    said = said[:1000]
    if began:
        return BrokenStream(f"the stream from {where} broke: {said}")
    if not isinstance(error, openai.APIStatusError):
        return ModelError(f"cannot reach {where} ({said}); check that the server is running")
    # A spent quota has the same status, and no pause will mend it.
    if error.status_code == 429 and error.code != "insufficient_quota":
        pause = _retry_after(error.response.headers)
        return RateLimited(f"{where} is limiting the rate; try again later ({said})", pause)
    if any(sign in str(error.body) for sign in _OVERFLOWS):
        return PromptTooLong(
            f"the prompt is too long for {where}; shorten the message, and check the "
            f"context_limit of {model.name!r} ({said})"
        )
    if error.status_code in (401, 403):
        return ModelError(
            f"{where} refused access; check the api_key_env of {model.name!r} ({said})"
        )
    return ModelError(f"{where} refused the request for {model.model_name!r}: {said}")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(value)) else None
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
