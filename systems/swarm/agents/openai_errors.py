"""What an endpoint's error means. Providers agree on few codes, so their wording counts too."""

import math
import time
from collections.abc import Container
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx2
import openai

from swarm._util.secrets import mask
from swarm.agents.definitions import Model
from swarm.agents.errors import (
    AccessRefused,
    BrokenStream,
    EndpointDown,
    ModelError,
    ModelTimeout,
    PromptTooLong,
    QuotaExhausted,
    RateLimited,
)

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


def refused_parameter(error: openai.APIError, sent: Container[str]) -> str | None:
    """The parameter that the endpoint objects to, if the request can be sent again without it."""
    if _status(error) not in (400, 422) or _says(error, _OVERFLOW_WORDS):
        return None
    named = (name for name, words in _PARAMETER_WORDS.items() if _says(error, words))
    return next((name for name in named if name in sent), None)


def translate(error: openai.APIError, model: Model, key: str, began: bool) -> ModelError:
    """The ModelError for an API error. `began` says that it came in a stream, after HTTP 200."""
    where, said, status = model.endpoint, _message(error, model, key), _status(error)
    codes, retry_after = {str(error.code), str(error.type)}, _retry_after(error)
    # An empty quota and an overlong prompt can also come as HTTP 429, though no wait would help.
    is_out_of_credit = status == 402 and retry_after is None
    if is_out_of_credit or codes & _QUOTA_CODES or _says(error, _QUOTA_WORDS):
        return QuotaExhausted(f"the quota at {where} is used up; add credit, or raise it ({said})")
    if status == 413 or _says(error, _OVERFLOW_WORDS):
        return PromptTooLong(
            f"the prompt is too long for {where}; shorten the message, and check the "
            f"context_limit of {model.name!r} ({said})"
        )
    if status in (402, 429) or codes & _RATE_LIMIT_CODES:
        return RateLimited(f"{where} is limiting the rate; try again later ({said})", retry_after)
    if isinstance(error.__cause__, httpx2.ReadTimeout):
        return ModelTimeout.of(model)
    if status == 408 or (status >= 500 if status else codes & _OUTAGE_CODES):
        return EndpointDown(f"{where} cannot answer now; try again later ({said})", retry_after)
    if began:
        return BrokenStream(f"the stream from {where} broke: {said}")
    if status is None:
        return EndpointDown(f"cannot reach {where} ({said}); check that the server is running")
    is_forbidden = status == 403 and not _says(error, _MODERATION_WORDS)
    if status == 401 or is_forbidden or _says(error, _BAD_KEY_WORDS):
        return AccessRefused(
            f"{where} refused access; check the api_key_env of {model.name!r} ({said})"
        )
    if status == 404:
        return AccessRefused(
            f"{where} does not serve {model.model_name!r}; check the endpoint and model_name of "
            f"{model.name!r} ({said})"
        )
    return ModelError(f"{where} refused the request for {model.model_name!r}: {said}")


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
