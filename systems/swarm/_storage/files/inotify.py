"""Linux's notice that a file was written, shared by all of a store's waiters.

A user gets few inotify instances (128 by default), and closing one takes milliseconds. So a store
keeps one, and each waiter has a `Listener` on it. Reading the instance empties it for everyone, so
the listener that does so passes the notice on to the others.

No event is ever parsed, which leaves two calls into libc and nothing for a library to do.
"""

import os
import select
import sys
import weakref
from contextlib import suppress
from io import FileIO

# A listener takes two descriptors. Waiters beyond this many poll, so the program keeps its own.
MAX_LISTENERS = 64
_IN_MODIFY, _IN_DELETE, _IN_MOVE_SELF = 0x2, 0x200, 0x800
_EVENT_BYTES = 65536


class Inotify:
    """Watches the files in one folder. It opens nothing until the first `listen`."""

    def __init__(self, folder: str) -> None:
        self._folder = os.fsencode(folder)
        self._instance: FileIO | None = None
        self._listeners: set[weakref.ref[Listener]] = set()

    def listen(self) -> "Listener | None":
        """None if this is not Linux, or instances or descriptors are used up."""
        if sys.platform != "linux" or len(self._listeners) >= MAX_LISTENERS:
            return None
        if not hasattr(select, "epoll"):  # gevent and eventlet remove it
            return None
        try:
            listener = Listener(self, self._instance or self._open())
        except (OSError, ImportError):  # Python can be built without ctypes
            return None
        self._listeners.add(weakref.ref(listener, self._listeners.discard))
        return listener

    def watch(self) -> bool:
        """Watch whichever folder has the path now. False if there is none, or no watch is left."""
        mask = _IN_MODIFY | _IN_DELETE | _IN_MOVE_SELF
        instance = self._instance
        return instance is not None and self._add_watch(instance.fileno(), self._folder, mask) >= 0

    def drain(self) -> None:
        if self._instance and self._instance.read(_EVENT_BYTES):
            self.notify_all()

    def notify_all(self) -> None:
        for listener in self._live_listeners():
            listener.notify()

    def abandon(self) -> None:
        """In a forked child, whose reads would take the parent's events."""
        for listener in self._live_listeners():
            listener.close()
        self._listeners.clear()
        instance, self._instance = self._instance, None
        if instance:
            instance.close()

    def _live_listeners(self) -> "list[Listener]":
        return [listener for ref in self._listeners.copy() if (listener := ref())]

    def _open(self) -> FileIO:
        import ctypes

        libc = ctypes.CDLL(None, use_errno=True)
        self._add_watch = libc.inotify_add_watch
        fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if fd < 0:
            raise OSError(ctypes.get_errno(), "no inotify instance is left")
        instance = _Descriptor(fd)
        self._instance = self._instance or instance  # another thread may have been quicker
        return self._instance


class Listener:
    """A descriptor that becomes readable after `arm`, once a file is written or `notify` called."""

    def __init__(self, inotify: Inotify, instance: FileIO) -> None:
        self._inotify = inotify
        self._relay = _Descriptor(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+")
        self._sources = instance, self._relay
        self._epoll = select.epoll()
        for source in self._sources:
            self._epoll.register(source, select.EPOLLONESHOT)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def arm(self) -> bool:
        """False if writes will go unnoticed."""
        if self._epoll.closed:
            return False
        for source in self._sources:
            self._epoll.modify(source, select.EPOLLIN | select.EPOLLONESHOT)
        return self._inotify.watch()

    def wait(self, seconds: float) -> bool:
        """Whether a notice came in time. The descriptor is then quiet until the next `arm`."""
        if self._epoll.closed or not self._epoll.poll(seconds):
            return False
        self._inotify.drain()
        self._relay.read(8)
        return True

    def notify(self) -> None:
        with suppress(ValueError):  # it is closed
            self._relay.write((1).to_bytes(8, sys.byteorder))

    def wake(self) -> None:
        """Like `notify`, whether or not it is armed."""
        with suppress(ValueError):
            self._epoll.modify(self._relay, select.EPOLLIN | select.EPOLLONESHOT)
        self.notify()

    def close(self) -> None:
        self._epoll.close()
        self._relay.close()


class _Descriptor(FileIO):
    """Closes with its last reference, and does not warn of that."""

    __del__ = FileIO.close
