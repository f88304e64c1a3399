"""The official `openai` client, against any endpoint that speaks its chat completions."""

import ipaddress
import json
import math
import os
import time
import urllib.request
from collections.abc import AsyncIterator, Container
from contextlib import suppress
from dataclasses import asdict
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
import openai.resources.chat  # or the first request would import it, on the event loop
from openai.types.chat import ChatCompletionChunk

from swarm._util.secrets import mask
from swarm.agents import errors
from swarm.agents.client import ChatRequest, Chunk, Usage, api_key
from swarm.agents.definitions import Model
from swarm.agents.schemas import objects_in

_NO_KEY = "unused"  # given none, the client would send OPENAI_API_KEY to whatever the endpoint is
_SSL_CONTEXT = httpx2.create_ssl_context()  # made once: it costs more than the rest of a request

# Providers agree on few codes, so the wording of their errors counts too.
_RATE_LIMIT_CODES = {"rate_limit_error", "rate_limit_exceeded"}
_OUTAGE_CODES = {"server_error", "overloaded_error", "unavailable_error", "api_error"}
_QUOTA_CODES = {
    "insufficient_quota",  # OpenAI's type, which may come with one of the next five codes
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "billing_error",  # Anthropic
}
_QUOTA_WORDS = (  # Anthropic's
    "credit balance is too low",
    "reached your specified api usage limits",
    "reached your specified workspace api usage limits",
    "enforced_spend_limit_reached",  # in the details of a rate_limit_error
)
_BAD_KEY_WORDS = ("api key not valid", "api_key_invalid")  # Gemini's, with HTTP 400
_MODERATION_WORDS = ("flagged", "moderation", "guardrail")  # OpenRouter's 403 for one prompt
_OVERFLOW_WORDS = (
    "context_length_exceeded",  # OpenAI
    "request too large",  # OpenAI, as a 429: more tokens than a whole minute allows
    "maximum context length",  # OpenAI, vLLM
    "exceed_context_size",  # llama-server
    "prompt is too long",  # Anthropic
    "exceed context limit",  # Anthropic, counting max_tokens
    "request_too_large",  # Anthropic
    "exceeds the maximum number of tokens",  # Gemini
)
# The parameters that a request can do without, and the words in a refusal of each.
_PARAMETER_WORDS = {
    "stream_options": ("stream_options", "include_usage"),
    "temperature": ("temperature",),
    "response_format": ("response_format", "json_schema", "json schema", "grammar"),
    "max_tokens": ("use 'max_completion_tokens'",),
}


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
        arguments, where = self._arguments(request), model.endpoint
        began = finished = False
        try:
            async with self._connect(model, key) as client:
                events = await client.chat.completions.create(**arguments)
                began = True
                async with events:
                    async for event in events:
                        finished |= bool(event.choices and event.choices[0].finish_reason)
                        yield _chunk(event)
        except openai.APIError as error:
            if not began and (name := _refused_parameter(error, arguments)):
                self._refused.add(_setting(model, name, arguments[name]))
                raise errors.ParameterRefused(f"{where} does not take this {name}") from error
            raise _translate(error, model, key, began) from error
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            if not began:
                raise
            raise errors.BrokenStream(f"{where} sent something unreadable: {error}") from error
        if not finished:  # the client takes a connection that just closes for a normal end
            raise errors.BrokenStream(f"the stream from {where} ended before the reply did")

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
            "messages": [asdict(message) for message in request.messages],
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
    # Strict mode needs each object to require all its properties, and to allow no other.
    strict = schema.get("type") == "object" and all(
        each.get("additionalProperties") is False
        and set(each.get("required", ())) == set(each.get("properties", ()))
        for each in objects_in(schema)
        if each.get("type") == "object"
    )
    named = {"name": "result", "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": named}


def _chunk(event: ChatCompletionChunk) -> Chunk:
    """Convert an event to a Chunk. The client validates nothing, so any field may be missing."""
    choice = event.choices[0] if event.choices else None
    delta, finish_reason = (choice.delta, choice.finish_reason) if choice else (None, None)
    if delta is None:
        return Chunk("", _usage(event), finish_reason, event.model)
    content: Any = delta.content or delta.refusal or ""
    reasoning = getattr(delta, "reasoning_content", None) or getattr(delta, "reasoning", None)
    if not isinstance(reasoning, str):
        parts = content if isinstance(content, list) else ()
        reasoning = "".join(_text(part["thinking"]) for part in parts if part["type"] == "thinking")
    # A refusal ends with "stop", and so does a tool call on some endpoints.
    ending = "tool_calls" if delta.tool_calls or delta.function_call else finish_reason
    reason = "refusal" if delta.refusal else ending
    return Chunk(_text(content), _usage(event), reason, event.model, reasoning)


def _text(content: Any) -> str:
    """The text of `content`: a string, or from Mistral's reasoning models a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _usage(event: ChatCompletionChunk) -> Usage | None:
    if not event.usage:
        return None
    prompt, completion = event.usage.prompt_tokens, event.usage.completion_tokens
    if isinstance(total := event.usage.total_tokens, int):
        prompt, completion = prompt or 0, completion or 0
    if not (isinstance(prompt, int) and isinstance(completion, int)):
        return None
    if isinstance(total, int):
        completion = max(completion, total - prompt)  # some count reasoning in the total alone
    # No call is free of tokens. Zeros mean "not counted", and would never reach a budget.
    return Usage(prompt, completion) if prompt or completion else None


def _refused_parameter(error: openai.APIError, sent: Container[str]) -> str | None:
    """The parameter that the endpoint objects to, if the request can be sent again without it."""
    if _status(error) not in (400, 422) or _says(error, _OVERFLOW_WORDS):
        return None
    named = (name for name, words in _PARAMETER_WORDS.items() if _says(error, words))
    return next((name for name in named if name in sent), None)


def _translate(error: openai.APIError, model: Model, key: str, began: bool) -> errors.ModelError:
    """The ModelError for an API error. `began` says that it came in a stream, after HTTP 200."""
    status, codes, wait = _status(error), {str(error.code), str(error.type)}, _retry_after(error)
    where, name, said = model.endpoint, repr(model.name), f"({_message(error, model, key)})"
    # An empty quota and an overlong prompt can also come as HTTP 429, though no wait would help.
    if (status == 402 and wait is None) or codes & _QUOTA_CODES or _says(error, _QUOTA_WORDS):
        return errors.QuotaExhausted(f"the quota at {where} is used up; add credit {said}")
    if status == 413 or _says(error, _OVERFLOW_WORDS):
        remedy = f"shorten the message, and check the context_limit of {name}"
        return errors.PromptTooLong(f"the prompt is too long for {where}; {remedy} {said}")
    if status in (402, 429) or codes & _RATE_LIMIT_CODES:
        return errors.RateLimited(f"{where} is limiting the rate; try again later {said}", wait)
    if isinstance(error.__cause__, httpx2.ReadTimeout):
        return errors.ModelTimeout.of(model)
    if status == 408 or (status >= 500 if status else codes & _OUTAGE_CODES):
        return errors.EndpointDown(f"{where} cannot answer now; try again later {said}", wait)
    if began:
        return errors.BrokenStream(f"the stream from {where} broke {said}")
    if status is None:
        return errors.EndpointDown(f"cannot reach {where} {said}; check that the server is running")
    is_forbidden = status == 403 and not _says(error, _MODERATION_WORDS)
    if status == 401 or is_forbidden or _says(error, _BAD_KEY_WORDS):
        remedy = f"check the api_key_env of {name} {said}"
        return errors.AccessRefused(f"{where} refused access; {remedy}")
    if status == 404:
        remedy = f"check the endpoint and model_name of {name} {said}"
        return errors.AccessRefused(f"{where} does not serve {model.model_name!r}; {remedy}")
    return errors.ModelError(f"{where} refused the request for {model.model_name!r} {said}")


def _status(error: openai.APIError) -> int | None:
    """The error's HTTP status, if any. Inside a stream, gateways put it in `code`."""
    if isinstance(error, openai.APIStatusError):
        return error.status_code
    code = str(error.code)
    return int(code) if len(code) == 3 and code.isdecimal() else None


def _says(error: openai.APIError, phrases: tuple[str, ...]) -> bool:
    body = str(error.body).lower()
    return any(phrase in body for phrase in phrases)


def _message(error: openai.APIError, model: Model, key: str) -> str:
    said = str(error.__cause__ or "") or error.message
    if isinstance(error, openai.APIStatusError):
        # The client's message leaves out a body that is not in OpenAI's own form.
        in_form = isinstance(error.body, dict) and error.body.get("message")
        said = error.message if in_form or not error.body else f"{error.message} - {error.body}"
    if model.api_key_env:  # some endpoints quote the key that they refuse
        said = said.replace(key, f"${model.api_key_env}")
    return mask(said)[:1000]


def _retry_after(error: openai.APIError) -> float | None:
    """The seconds to wait, from Retry-After or from OpenAI's and Azure's `retry-after-ms`."""
    if not isinstance(error, openai.APIStatusError):
        return None
    headers = error.response.headers
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / per_second):
                return max(0.0, seconds)
    with suppress(ValueError):
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, moment.timestamp() - time.time())
    return None
