"""Model replies, put together from the `streaming:*` events as they are written."""

from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError

from swarm._storage import Message, Store, View, presence
from swarm._util.validation import storable
from swarm.agents import records
from swarm.messaging.bus import Selection, streams_of

_KEPT, _SHOWN, _TEXT, _EVENTS_READ = 64, 6, 4000, 1000
_ENDINGS = {streams_of(topic)[0] for topic in (records.COMPLETE, records.ERROR)}
(_STREAM,) = Selection("streaming:*").streams


class _StreamEvent(BaseModel):
    """The body of a streaming event. It is validated, as anyone may publish on these topics."""

    execution_id: str
    agent_id: str
    task_id: str | None = None
    delta: str = ""
    offset: int = 0
    text: str = ""
    status: str = "writing"
    error: str | None = None


class LiveReplies:
    """Follows the replies on a board, reading only the new events each time. Not thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._after = 0
        self._replies: dict[str, dict[str, Any]] = {}  # oldest first

    def latest(self) -> list[dict[str, Any]]:
        """The newest replies, with unfinished ones first. Only the end of a long one is kept."""
        events = self._store.read(self._new_events)
        if len(events) == _EVENTS_READ:  # some were skipped, and a reply's end may be among them
            self._replies.clear()
        for message in reversed(events):
            self._after = message.seq
            with suppress(ValidationError):
                self._take(message, _StreamEvent.model_validate(message.body))
        self._replies = dict(list(self._replies.items())[-_KEPT:])
        for name in self._store.read(self._orphans):
            self._replies[name]["status"] = "interrupted"
        newest = reversed(self._replies.values())
        return sorted(newest, key=lambda reply: reply["status"] != "writing")[:_SHOWN]

    def _new_events(self, view: View) -> list[Message]:
        return list(islice(view.messages(_STREAM, self._after, backwards=True), _EVENTS_READ))

    def _take(self, message: Message, event: _StreamEvent) -> None:
        reply = self._replies.setdefault(
            event.execution_id,
            event.model_dump(include={"execution_id", "agent_id", "task_id"})
            | {"at": message.at, "text": "", "length": 0},
        )
        if message.streams[0] in _ENDINGS:
            text, length = event.text, len(event.text)
        else:
            follows = event.offset == reply["length"]
            text = (reply["text"] if follows else "") + event.delta
            length = event.offset + len(event.delta)
        text, error = text[-_TEXT:], event.error and storable(event.error, 300)
        reply.update(text=text, length=length, cut=length > len(text))
        reply.update(status=event.status, error=error)

    def _orphans(self, view: View) -> list[str]:
        """The open replies whose process has died."""
        if not (open_ones := [k for k, r in self._replies.items() if r["status"] == "writing"]):
            return []
        marks = view.records(records.RUNNING)
        return [
            name
            for name in open_ones
            if name in marks and not presence.is_alive(view.directory, str(marks[name]["run_id"]))
        ]
