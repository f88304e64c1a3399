"""One change to the board, made under the lock: gathered in memory, then committed whole.

Nothing that counts reaches the disk before the journal does, so a transaction that raises is
simply forgotten. Once its lines are in the journal, anyone can finish it (recovery.py).
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from swarm._storage.files import presence, side_names, task_files
from swarm._storage.files.directory import Directory
from swarm._storage.files.task_files import Splicer, Template, one_line
from swarm._storage.index.head import Head
from swarm._storage.index.rows import TIMER, Row, fold_id, row_key
from swarm._storage.index.search import Search, Wanted
from swarm._storage.index.streams import Message
from swarm._storage.index.tasks import RecordRow
from swarm._storage.journal import patches
from swarm._storage.journal.segments import KEEP, REMOVALS, Commit, Entry, Journal
from swarm._storage.views import items
from swarm._storage.views.items import FileState, Found, Item, Record, checksum, record_key
from swarm._storage.views.staged_files import StagedFiles
from swarm._storage.views.view import View
from swarm._util.validation import MAX_BYTES, MAX_INLINE_RESULT, check_json, check_size
from swarm.errors import InvalidInput
from swarm.task import Task, dump, evolve, fingerprint, runs_of, to_line

# These verbs are not synced. If a power cut undoes one, the task is claimed again under a new
# token, or its file is restored again.
_UNSYNCED = frozenset({"claim", "start", "heartbeat", "lose", "restore"})
# The verbs that add users' data, and so are held to the size limit.
_LIMITED = frozenset({"post", "complete", "note", "update", "hold", "resume", "reopen", "put"})
_SMALL_GROWTH = 4096
_MOST_BYTES = MAX_BYTES + MAX_INLINE_RESULT + 2**20
_LARGE_BATCH = 64
_NAMES_PER_LOOKUP = 4  # looking for one absent file costs as much as listing this many names


class Transaction(View):
    def __init__(self, directory: Directory, journal: Journal, head: Head) -> None:
        View.__init__(self, directory, journal, head)
        self.index.moved = False
        self.commit = Commit(head.position, head.seq, self.now)
        self.durable = False  # whether the caller is promised a sync
        self.dirty = False  # whether there is anything to write, though the journal gains nothing
        self.always_sync = False  # whether that holds even under the durability "process"
        self.seal = False  # whether the journal's segment ends with this transaction
        # Tasks that the caller has kept to itself since it wrote these bytes. They need no parsing.
        self.remembered: Mapping[str, tuple[bytes, Task]] = {}
        self._items: dict[str, Item | None] = {}
        self._deleted: dict[str, tuple[RecordRow | None, Item | None]] = {}  # records, as they were
        self._own_files: dict[str, bytes] = {}  # of those tasks in `_items` that the board laid out
        self._side_files: set[str] = set()  # those known to be there
        self.files = StagedFiles(directory)

    def load(self, key: str, stored: Row | RecordRow | None) -> Item | None:
        """It also takes in a hand edit of the file, and repairs any damage to it."""
        if key in self._items:
            return self._items[key]
        found = self.files.read(key)
        item: Item | None = None
        if items.is_own_task_file(found, stored):
            item = self._read_own(key, found)
        elif (stored or found is not None) and not (item := items.vouched_for(key, found, stored)):
            committed = stored and items.committed(self.journal, key, stored.position)
            return self.enforce(key, found, items.judge(key, found, committed))
        self._items[key] = item
        return item

    def task(self, task_id: str, sequence: int = 0) -> Task | None:
        known = self._items.get(task_id) if type(task_id) is str else None
        return known if type(known) is Task else super().task(task_id, sequence)

    def find(self, key: str) -> Found:
        return self.files.read(key)

    def forget(self, key: str) -> None:
        """Free the memory of an item that was only read."""
        if key not in self.files.writes:
            self._items.pop(key, None)
            self._own_files.pop(key, None)
            self.files.forget(key)

    def enforce(self, key: str, found: Found, judgement: FileState) -> Item | None:
        """Act on what `items.judge` found, in the journal, the index and the file."""
        outcome, item, problem = judgement
        stored = self.locate(key)
        self._own_files.pop(key, None)
        if problem:
            self.evict(key, problem)
        if item is None:
            if stored:
                self.remove(key, "damage")
        elif stored is None:
            return self._adopt(key, item)
        elif outcome == "restore":
            self._stage(key, item := items.numbered(item, stored), "restore", stored)
        else:
            # Rewriting the file would raise its revision, and the editor's next save would fail.
            assert isinstance(found, bytes)
            item, position = items.numbered(item, stored), stored.position
            if outcome == "edit":
                position = self._log(key, item, "edit", position, dump(item))
            self.reindex(key, item, position, items.checksum_as_saved(found, item), stored)
        self._items[key] = item
        return item

    def add(self, task: Task, verb: str = "post") -> Task:
        """Put a task on the board under an id that is free."""
        task = evolve(task, sequence=self.commit.seq + 1, revision=task.revision + 1)
        self._stage(task.task_id, task, verb, None)
        return task

    def put(self, task: Task, verb: str) -> Task:
        """Store the next state of a task that this transaction has read."""
        task = evolve(task, revision=task.revision + 1)
        row = self.index.listed_row(row_key(task.sequence))
        self.index.put(task, *self._revise(task, verb, row), row)
        return task

    # `preload`, `add_all` and `advance` do for many tasks what `load`, `add` and `put` do for one.
    # Taking a step for all tasks before the next keeps its code in the processor's cache.

    def preload(self, rows: Sequence[Row]) -> None:
        """Read ahead the files that are as the board left them. `load` deals with the rest."""
        fresh = [(key, row) for row in rows if (key := row.task_id) not in self._items]
        try:
            files = [self.files.read(key) for key, _ in fresh]
        except OSError:
            return
        for (key, row), found in zip(fresh, files, strict=True):
            if items.is_own_task_file(found, row):
                self._items[key] = self._read_own(key, found)

    def unused(self, task_ids: list[str]) -> set[str]:
        """Those of the ids that no task and no file has, nor any other of these, in any case."""
        if len(task_ids) >= _LARGE_BATCH:
            self.index.defer_ids()
            if len(task_ids) * _NAMES_PER_LOOKUP >= sum(self.index.counts()):
                self.files.list_tasks()
        if len(task_ids) > 1:
            uses = Counter(map(fold_id, task_ids))
            # Sorted, so that each page of the index is read once.
            task_ids = sorted(key for key in task_ids if uses[fold_id(key)] == 1)
        return {key for key in task_ids if not self.index.find(key) and self.find(key) is None}

    def add_all(self, tasks: Sequence[Task]) -> None:
        """Post tasks with `unused` ids that wait for no other. The transaction keeps them."""
        commit = self.commit
        self.directory.count_work(len(tasks))
        for run in runs_of(tasks):
            added: list[tuple[Task, int, str]] = []
            data, template = b"", None
            for task in run:
                fields = task.__dict__
                key, fields["sequence"], fields["revision"] = fields["task_id"], commit.seq + 1, 1
                if added:
                    template = template or Template(data)
                    data, line = template.fill(task)
                else:
                    line = one_line(data := dump(task))
                self._set(key, task, data, "post")
                added.append((task, commit.add("task", "post", key, 0, line), checksum(data)))
            self.index.add(added)
        self.durable = True

    def advance(self, tasks: list[Task], verb: str) -> list[Task]:
        """A quicker `put`, only for new states straight from a transition other than `update`.

        Those leave the author's fields alone. Each task gets its revision in place.
        """
        changes, splicer = [], Splicer()
        for task in tasks:
            fields = task.__dict__
            fields["revision"] += 1
            row = self.index.listed_row(row_key(fields["sequence"]))
            changes.append((task, *self._revise(task, verb, row, splicer), row))
        self.index.advance(changes)
        return tasks

    # For claims. These move tasks within the index, and change no task.

    def search(self, wanted: Wanted) -> Search:
        """Begins by making ready the tasks whose time has come."""
        self.index.wake(self.now)
        return Search(self.index, wanted)

    def has_changed(self, row: Row) -> bool:
        """Whether the task has had another state stored since `row` was read."""
        return self.index.listed_row(row.key).at != row.at

    def put_on_timer(self, task: Task) -> None:
        """For a task that is delayed, or running, though the index has it as ready."""
        row = self.index.listed_row(row_key(task.sequence))
        if row.is_ready:
            self.index.move(row, TIMER)

    def unpark_all(self) -> None:
        """Have claims look again at the tasks that a resource has held back."""
        self.index.queues.unpark_all()

    def is_off_timer(self, sequence: int) -> bool:
        """Whether a search has found this running task's claim to be due to lapse."""
        return self.index.queues.is_lapsed(row_key(sequence))

    def is_due(self, chore: str) -> bool:
        """Whether it is time for a periodic chore. All processes share one timer for each."""
        last, interval = _chore_timer(self.index.note(chore) or "0 0")
        return abs(self.directory.system.true_time() - last) >= interval

    def postpone(self, chore: str, seconds: float, *, must_be_shared: bool) -> None:
        """Restart the chore's timer. Unless `must_be_shared`, it is saved with the next change."""
        self.index.set_note(chore, f"{self.directory.system.true_time():.3f} {seconds:.3f}")
        self.dirty |= must_be_shared

    def poll_workers(self) -> tuple[int, bool]:
        """How many workers are alive, and whether any has come or gone since the last call."""
        alive, version = presence.census(self.directory)
        if has_changed := bool(version) and version != self.index.note("workers"):
            self.index.set_note("workers", version)
        return alive, has_changed

    def put_record(self, collection: str, name: str, data: dict[str, Any]) -> None:
        """`collection` is a short word in lower case. `name` is any text."""
        data = check_json(data, "the record")
        key = record_key(collection, name)
        old = self.load(key, self.index.record(key))
        # After a delete in this transaction the old file is still there. Recovery can tell it from
        # a hand edit only if the new entry leads back to it.
        stored, old = self._deleted.pop(key, (self.index.record(key), old))
        record = Record(name=name, data=data, revision=old.revision + 1 if old else 1)
        self._stage(key, record, "put", stored)

    def delete_record(self, collection: str, name: str) -> bool:
        if self.record(collection, name) is None:
            return False
        key = record_key(collection, name)
        self._deleted[key] = self.index.record(key), self._items[key]
        self.remove(key, "delete")
        return True

    def publish(
        self, streams: Sequence[str], body: object, *, keep: bool = False, durable: bool = True
    ) -> Message:
        """Add a message to one or more streams. A stream's messages are all kept, or none is."""
        body = check_json(body, "the message")
        message = Message(self.commit.seq + 1, self.now, list(dict.fromkeys(streams)), keep, body)
        data = to_line(message._asdict())
        check_size(data, "the message")
        self.streams.add(message, self.commit.add("message", "publish", str(message.seq), 0, data))
        self.index.keep_small()
        self.durable |= durable
        return message

    def remove(self, key: str, verb: str) -> None:
        stored = self.locate(key)
        assert stored and verb in REMOVALS
        if isinstance(stored, Row):
            data = b'{"sequence":%d}' % stored.sequence
            self.commit.add("task", verb, key, stored.position, data)
        else:
            self.commit.add("record", verb, key, stored.position, b"{}")
        self.unindex(key, stored)
        self.overwrite(key, None)
        self._items[key] = None
        self.durable = True

    def carry(self, key: str, item: Item) -> None:
        """Copy an item's state to the end of the journal, leaving its file alone."""
        stored = self.locate(key)
        assert stored
        position = self._log(key, item, KEEP, stored.position, dump(item))
        self.reindex(key, item, position, stored.crc, stored)

    def reindex(
        self, key: str, item: Item, position: int, crc: str, stored: Row | RecordRow | None
    ) -> None:
        if isinstance(item, Task):
            self.index.put(item, position, crc, stored if isinstance(stored, Row) else None)
        else:
            self.index.put_record(key, position, crc, item.name, item.data)
        self.dirty = True

    def unindex(self, key: str, stored: Row | RecordRow) -> None:
        if isinstance(stored, Row):
            self.index.remove(stored)
        else:
            self.index.remove_record(key)

    def evict(self, key: str, reason: str) -> None:
        self.files.evict(key, reason)
        self.dirty = True

    def overwrite(self, key: str, data: bytes | None) -> None:
        """Have a file written, or deleted, once the journal is."""
        self.files.writes[key] = data
        self.dirty = True

    def unpin(self, name: str, is_handed_over: bool = False) -> bool:
        """End the protection that a side file has from its adding. False if it had none."""
        pin = side_names.pin_of(name)
        if (note := self.index.note(pin)) is None:
            return False
        if rest := side_names.without_pin(note, is_handed_over):
            self.index.set_note(pin, rest)
        else:
            self.index.remove_note(pin)
        self.dirty = True
        return True

    def unpin_files_of(self, key: str) -> None:
        """For a task that is posted again: its side files were added again too."""
        for name in side_names.named_in(self.files.found.get(key, b"")):
            self.unpin(name)

    def file_of(self, task: Task) -> bytes:
        """The bytes of a task that this transaction has just stored."""
        return self.files.writes[task.task_id] or dump(task)

    def removes(self, key: str) -> bool:
        return self.files.writes.get(key, b"") is None

    @property
    def has_work(self) -> bool:
        return bool(self.commit.lines or self.dirty or self.durable or self.index.moved)

    def apply(self) -> None:
        """Write the files. The journal has the change by now."""
        head, commit = self.head, self.commit
        self.files.apply(head)
        if commit.lines:
            head.position, head.last, head.seq = commit.end, commit.last_position, commit.seq

    def _read_own(self, key: str, file: bytes) -> Task:
        self._own_files[key] = file
        known = self.remembered.get(key)
        return known[1] if known and known[0] == file else task_files.read(file)

    def _adopt(self, key: str, item: Item) -> Item | None:
        """Take in a valid file that the board has never seen."""
        if isinstance(item, Record):
            self._stage(key, item, "adopt", None)
            return item
        if twin := self.index.find(key):
            self.evict(key, f"its id differs only in letter case from {twin.task_id!r}")
            self._items[key] = None
            return None
        return self.add(evolve(item, fingerprint=item.fingerprint or fingerprint(item)), "adopt")

    def _stage(self, key: str, item: Item, verb: str, stored: Row | RecordRow | None) -> None:
        """Journal a state whole, and have it written to its file and indexed."""
        self.directory.count_work()
        data = dump(item)
        self._set(key, item, data, verb)
        position = self._log(key, item, verb, stored.position if stored else 0, data)
        self.reindex(key, item, position, checksum(data), stored)

    def _revise(
        self, task: Task, verb: str, row: Row, splicer: Splicer | None = None
    ) -> tuple[int, str]:
        """Journal a task's next state, as a patch if it can be, and have its file written.

        Returns the entry's position and the file's checksum, for the index.
        """
        key, revision, prev, commit = task.task_id, task.revision, int(row.at), self.commit
        old, file, patch = self._items.get(key), self._own_files.get(key), None
        if file and type(old) is Task and old.revision != revision and verb != "edit":
            data, differences = (
                splicer.splice(file, old, task) if splicer else task_files.compare(file, task)
            )
            if differences and not patches.is_better_whole(len(file), revision, prev, commit.end):
                patch = patches.make(differences, data, task, prev, self._entry)
        else:
            data = dump(task)
        self._set(key, task, data, verb)
        if verb not in _UNSYNCED:
            self.durable = True
        line, base = patch or (one_line(data), 0)
        return commit.add("task", verb, key, prev, line, base), checksum(data)

    def _set(self, key: str, item: Item, data: bytes, verb: str) -> None:
        if verb in _LIMITED:
            if len(data) > MAX_BYTES:
                self._check_growth(key, data, verb)
            if side_names.may_name_any(data):
                self._check_side_files(key, item, data, verb)
        self._items[key] = item
        self._own_files[key] = self.files.writes[key] = data

    def _entry(self, position: int) -> Entry | None:
        return (self.commit if position >= self.commit.start else self.journal).entry(position)

    def _check_growth(self, key: str, data: bytes, verb: str) -> None:
        """A task that was posted just under the limit can still be finished."""
        growth = len(data) - len(self.files.found.get(key, b""))
        room = _SMALL_GROWTH + (MAX_INLINE_RESULT if verb == "complete" else 0)
        if growth > room or len(data) > _MOST_BYTES:
            check_size(data, repr(key))

    def _check_side_files(self, key: str, item: Item, data: bytes, verb: str) -> None:
        """No commit may newly name a file that is gone. Pruning deletes only under the lock."""
        named_before = side_names.named_in(self.files.found.get(key, b""))
        # A worker commits the results whose files its runners have added.
        result = item.result if verb == "complete" and isinstance(item, Task) else None
        handed_over = side_names.named_in(to_line(result))
        for name in side_names.named_in(data) - self._side_files | handed_over:
            path = side_names.path_of(self.directory, name)
            if self.unpin(name, name in handed_over) or self.directory.exists(path):
                self._side_files.add(name)
            elif name not in named_before:
                raise InvalidInput(
                    f"{key!r} names the side file {name}, which is not on this board: it was "
                    "pruned, or belongs to another. Pass the value itself again"
                )

    def _log(self, key: str, item: Item, verb: str, prev: int, data: bytes) -> int:
        if verb not in _UNSYNCED:
            self.durable = True
        kind = "record" if type(item) is Record else "task"
        return self.commit.add(kind, verb, key, prev, one_line(data))


@lru_cache(maxsize=8)  # every claim reads the same note
def _chore_timer(note: str) -> tuple[float, float]:
    last, _, interval = note.partition(" ")
    return float(last), float(interval)
