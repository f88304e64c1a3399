"""A scripted model behind the three APIs that Claude Code, Codex and Gemini CLI speak.

A script is a generator function of the prompt. It yields the agent's tool calls, is sent the text
of each result, and returns the last message. It is played from the start for each request, so the
server keeps no state.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from uuid import uuid4

TOKENS_IN, TOKENS_OUT = 1000, 100  # of each reply


class Shell(NamedTuple):
    command: str
    folder: str = "."


class Read(NamedTuple):
    path: str


class Write(NamedTuple):
    """Create a file with the agent's own tool for edits."""

    path: str
    text: str


class Mcp(NamedTuple):
    """Call a tool of the server `swarm`."""

    tool: str
    arguments: dict


class Refusal(Exception):
    """Raised by a script to answer with HTTP 401 or 429."""


REFUSALS = {
    ("Anthropic", 401): {"type": "authentication_error", "message": "invalid x-api-key"},
    ("Anthropic", 429): {"type": "rate_limit_error", "message": "Too many requests today"},
    ("OpenAI", 401): {"code": "invalid_api_key", "message": "Incorrect API key provided"},
    ("OpenAI", 429): {"type": "usage_limit_reached", "message": "No usage is left"},
    ("Google", 401): {"code": 401, "status": "UNAUTHENTICATED", "message": "API key not valid."},
    ("Google", 429): {
        "code": 429,
        "status": "RESOURCE_EXHAUSTED",
        "message": "No requests are left",
        "details": [
            {
                "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                "violations": [{"quotaId": "GenerateRequestsPerDay"}],
            }
        ],
    },
}


def flat(content):
    if isinstance(content, list):
        return "\n".join(map(flat, content))
    return content.get("text", "") if isinstance(content, dict) else content or ""


class Anthropic:
    def read(self, request):
        blocks = []
        for message in request["messages"]:
            if message["role"] == "user":
                content = message["content"]
                blocks += content if isinstance(content, list) else [{"text": content}]
        return flat(blocks), [flat(b.get("content")) for b in blocks if "tool_use_id" in b]

    def events(self, request, step):
        match step:
            case Shell(command, folder):
                there = "" if folder == "." else f"cd {folder} && "
                name, arguments = "Bash", {"command": there + command}
            case Read(path):
                name, arguments = "Read", {"file_path": path}
            case Write(path, text):
                name, arguments = "Write", {"file_path": path, "content": text}
            case Mcp(tool, arguments):
                name = f"mcp__swarm__{tool}"
        if isinstance(step, str):
            start, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
        else:
            start = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
        head = {"id": uuid4().hex, "role": "assistant", "model": request["model"], "content": []}
        stop = {"stop_reason": "end_turn" if isinstance(step, str) else "tool_use"}
        yield {"type": "message_start", "message": head | {"type": "message", "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": start}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": stop, "usage": usage}
        yield {"type": "message_stop"}


class OpenAI:
    def read(self, request):
        items = request["input"]
        prompt = flat([item["content"] for item in items if item.get("role") == "user"])
        return prompt, [flat(item["output"]) for item in items if "output" in item]

    def events(self, request, step):
        call = {"type": "function_call", "call_id": uuid4().hex}
        match step:
            case Read(path):
                return self.events(request, Shell(f"cat {path}"))
            case Write(path, text):
                lines = "".join(f"+{line}\n" for line in text.splitlines())
                patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
                return self.events(request, Shell(f"apply_patch <<'END'\n{patch}\nEND"))
            case Shell(command, folder):
                arguments = json.dumps({"cmd": command, "workdir": folder, "yield_time_ms": 30_000})
                item = call | {"name": "exec_command", "arguments": arguments}
            case Mcp(tool, arguments):
                names = {"namespace": "mcp__swarm", "name": tool}
                item = call | names | {"arguments": json.dumps(arguments)}
            case _:
                content = [{"type": "output_text", "text": step}]
                item = {"type": "message", "role": "assistant", "content": content}
        usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
        usage["total_tokens"] = TOKENS_IN + TOKENS_OUT
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": uuid4().hex, "usage": usage}},
        ]


class Google:
    def read(self, request):
        turns = (turn for turn in request["contents"] if turn.get("role") == "user")
        parts = [part for turn in turns for part in turn["parts"]]
        results = [p["functionResponse"]["response"] for p in parts if "functionResponse" in p]
        return flat(parts), [result.get("output") or result.get("error", "") for result in results]

    def events(self, request, step):
        match step:
            case Shell(command, folder):
                name, arguments = "run_shell_command", {"command": command, "dir_path": folder}
            case Read(path):
                name, arguments = "read_file", {"file_path": path}
            case Write(path, text):
                name, arguments = "write_file", {"file_path": path, "content": text}
            case Mcp(tool, arguments):
                name = f"mcp_swarm_{tool}"
        if isinstance(step, str):
            part = {"text": step}
        else:
            part = {"functionCall": {"name": name, "args": arguments}}
        reply = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT}
        usage["totalTokenCount"] = TOKENS_IN + TOKENS_OUT
        return [{"candidates": [reply], "usageMetadata": usage}]


def next_step(script, prompt, results):
    playing = script(prompt)
    try:
        step = next(playing)
        for result in results:
            step = playing.send(result)
    except StopIteration as end:
        return end.value
    except (ValueError, TypeError, KeyError) as error:  # or the agent would ask again for minutes
        return f"The script broke with {error!r}, after {results[-1:]}"
    return step


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "tokens" in self.path.lower():
            return self.answer(200, json.dumps({"input_tokens": 1, "totalTokens": 1}))
        api = Anthropic() if "messages" in request else OpenAI() if "input" in request else Google()
        self.server.models.add(request.get("model") or self.path)
        step = "Yes."  # to the agent's side questions, such as for a title, which offer no tools
        try:
            if request.get("tools"):
                step = next_step(self.server.script, *api.read(request))
        except Refusal as refusal:
            (status,) = refusal.args
            error = REFUSALS[type(api).__name__, status]
            return self.answer(status, json.dumps({"type": "error", "error": error}))
        events = list(api.events(request, step))
        if ":generateContent" in self.path:
            return self.answer(200, json.dumps(events[0]))
        stream = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        return self.answer(200, stream, "text/event-stream")

    def answer(self, status, body, media_type="application/json"):
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.send_header("x-should-retry", "false")  # or Claude Code tries again for minutes
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """A server on loopback. Set its `script`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.models = set()  # those that were asked for
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
