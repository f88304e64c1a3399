"""The official `openai` client, against any endpoint that speaks its chat completions."""

import ipaddress
import json
import os
import urllib.request
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
import openai.resources.chat  # or the first request would import it, on the event loop
from openai.types.chat import ChatCompletionChunk

from swarm.agents import openai_errors
from swarm.agents.client import ChatRequest, Chunk, Usage, api_key
from swarm.agents.definitions import Model
from swarm.agents.errors import BrokenStream, ParameterRefused

_NO_KEY = "unused"  # given none, the client would send OPENAI_API_KEY to whatever the endpoint is
_SSL_CONTEXT = httpx2.create_ssl_context()  # made once: it costs more than the rest of a request


class OpenAIClient:
    """Opens a connection for each reply, so that it serves any event loop. It never retries.

    It remembers the parameters that an endpoint has refused, and does not send them there again.
    """

    # Only the socket sees keep-alive comments, so silence is timed there and not between chunks.
    enforces_timeout = True

    def __init__(self) -> None:
        # httpx2's own look-up also asks macOS for its settings, which crashes a forked process.
        self._proxies = urllib.request.getproxies_environment()
        self._refused: set[str] = set()

    async def stream(self, request: ChatRequest, /) -> AsyncIterator[Chunk]:
        model, key = request.model, api_key(request.model) or _NO_KEY
        arguments = self._arguments(request)
        began = finished = False
        try:
            async with self._connect(model, key) as client:
                events = await client.chat.completions.create(**arguments)
                began = True
                async with events:
                    async for event in events:
                        chunk = _chunk(event)
                        finished |= chunk.finish_reason is not None
                        # A refusal ends with "stop", and so does a tool call on some endpoints.
                        yield replace(
                            chunk, finish_reason=_non_answer(event) or chunk.finish_reason
                        )
        except openai.APIError as error:
            if not began and (name := openai_errors.refused_parameter(error, arguments)):
                self._refused.add(_setting(model, name, arguments[name]))
                raise ParameterRefused(f"{model.endpoint} does not take this {name}") from error
            raise openai_errors.translate(error, model, key, began) from error
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            if not began:
                raise
            raise BrokenStream(f"{model.endpoint} sent something unreadable: {error}") from error
        if not finished:  # the client takes a connection that just closes for a normal end
            raise BrokenStream(f"the stream from {model.endpoint} ended before the reply did")

    def _connect(self, model: Model, key: str) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            base_url=model.endpoint,
            api_key=key,
            timeout=model.timeout,
            max_retries=0,
            default_headers=_headers(model, key),
            http_client=openai.DefaultAsyncHttpxClient(
                verify=_SSL_CONTEXT, trust_env=False, proxy=self._proxy(model.endpoint)
            ),
        )

    def _proxy(self, endpoint: str) -> str | None:
        url, proxies = urlsplit(endpoint), self._proxies
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if not proxy or _bypasses_proxy(url.hostname or "", url.netloc, proxies):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _arguments(self, request: ChatRequest) -> dict[str, Any]:
        model, schema = request.model, request.output_schema

        def is_taken(name: str, value: object) -> bool:
            return value is not None and _setting(model, name, value) not in self._refused

        optional = {
            "stream_options": {"include_usage": True},
            "temperature": request.temperature,
            "response_format": None if schema is None else _response_format(schema),
        }
        takes_max_tokens = is_taken("max_tokens", request.max_tokens)
        output_parameter = model.output_parameter if takes_max_tokens else "max_completion_tokens"
        return {
            "model": model.model_name,
            "messages": [{"role": m.role, "content": m.content} for m in request.messages],
            output_parameter: request.max_tokens,
            "stream": True,
            **{name: value for name, value in optional.items() if is_taken(name, value)},
        }


def _bypasses_proxy(host: str, netloc: str, proxies: dict[str, str]) -> bool:
    """Whether NO_PROXY covers the host. urllib matches its names, but not its networks."""
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(urllib.request.proxy_bypass_environment(netloc, proxies))  # type: ignore[attr-defined]


def _setting(model: Model, name: str, value: object) -> str:
    """A key for a refused parameter. It has the value: another schema may well be accepted."""
    return json.dumps([model.endpoint, model.model_name, name, value])


def _headers(model: Model, key: str) -> dict[str, Any]:
    """Headers that keep the environment's OpenAI account details from other providers."""
    if model.api_key_env == "OPENAI_API_KEY":
        return {}
    custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in custom if ":" in line]
    unwanted = {"OpenAI-Organization", "OpenAI-Project", *names}
    omitted = {name: openai.Omit() for name in unwanted if name.lower() != "authorization"}
    return omitted | {"Authorization": f"Bearer {key}"}


def _response_format(schema: dict[str, Any]) -> dict[str, Any]:
    strict = schema.get("type") == "object" and _is_closed(schema)
    named = {"name": "result", "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": named}


def _is_closed(schema: object) -> bool:
    """Whether each object requires all its properties and allows no other, as strict mode needs."""
    if isinstance(schema, list):
        return all(map(_is_closed, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(_is_closed, schema.values()))


def _chunk(event: ChatCompletionChunk) -> Chunk:
    """Convert an event to a Chunk. The client validates nothing, so any field may be missing."""
    choice = event.choices[0] if event.choices else None
    delta = choice.delta if choice else None
    content = (delta.content or delta.refusal or "") if delta else ""
    reasoning = getattr(delta, "reasoning_content", None) or getattr(delta, "reasoning", None)
    return Chunk(
        _text(content),
        _usage(event),
        (choice.finish_reason or None) if choice else None,
        event.model or None,
        reasoning if isinstance(reasoning, str) else _thinking(content),
    )


def _text(content: Any) -> str:
    """The text of `content`: a string, or from Mistral's reasoning models a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _thinking(content: Any) -> str:
    parts = content if isinstance(content, list) else ()
    return "".join(_text(part["thinking"]) for part in parts if part["type"] == "thinking")


def _usage(event: ChatCompletionChunk) -> Usage | None:
    if not event.usage:
        return None
    prompt, completion = event.usage.prompt_tokens, event.usage.completion_tokens
    if not (isinstance(prompt, int) and isinstance(completion, int)):
        return None
    if isinstance(total := event.usage.total_tokens, int):
        completion = max(completion, total - prompt)  # some count reasoning in the total alone
    # No call is free of tokens. Zeros mean "not counted", and would never reach a budget.
    return Usage(prompt, completion) if prompt or completion else None


def _non_answer(event: ChatCompletionChunk) -> str | None:
    delta = event.choices[0].delta if event.choices else None
    if delta and delta.refusal:
        return "refusal"
    return "tool_calls" if delta and (delta.tool_calls or delta.function_call) else None
