"""The emulated machine's GPUs, with their streams and events.

Copies and launches on a stream other than the default are put off until something waits for them,
so a missing event, or a buffer that is used again too soon, gives wrong bytes.
"""

import collections
import contextvars
import threading
import weakref
from dataclasses import dataclass, field


@dataclass
class Machine:
    schedule: str = "shuffled"
    gpus: int = 2
    launches: list = field(default_factory=list)
    """(kernel, blocks, arguments) of each."""
    bytes_to_host: int = 0
    bytes_to_device: int = 0
    waits: int = 0
    """How often the host has waited for a GPU."""
    largest_allocation: float = float("inf")
    memory: float = float("inf")
    """The most that `allocated` may be."""
    allocated: int = 0
    """The bytes from `empty` and from arithmetic that are still in use."""
    most_allocated: int = 0
    pinned: list = field(default_factory=list)
    """Each pinned buffer that was allocated."""
    streams: set = field(default_factory=set)
    """Those that kernels were launched on."""
    busy: set = field(default_factory=set)
    """The GPUs with work that no one has waited for."""
    pinned_pool_bytes: int = 0
    """Pinned memory stays in the pool until that is told to free it."""
    knows_bfloat16: bool = True
    """CuPy 13 can only view memory as that type."""
    scatters: int = 0
    """How many of CuPy's kernels have added to an array atomically."""
    has_cufft: bool = True
    fft_plans: list = field(default_factory=list)
    """The work area of each plan in CuPy's cache."""


machine = Machine()
current_device = contextvars.ContextVar("device", default=0)
current_streams = contextvars.ContextVar("streams", default=(None,) * 8)
_entered = contextvars.ContextVar("entered", default=())
_running = threading.RLock()
_every_stream = weakref.WeakSet()


def reset_machine():
    """Put a fresh machine in the place of the present one, and return it."""
    global machine
    machine = Machine()
    return machine


def current_stream():
    """Each GPU has its own current one. None is the default stream."""
    return current_streams.get()[current_device.get()]


class Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        self._token = current_device.set(self.id)

    def __exit__(self, *_):
        current_device.reset(self._token)

    def synchronize(self):
        with _running:
            for stream in list(_every_stream):
                if stream.device_id == self.id:
                    stream.run()
        waited(self.id)


def waited(device):
    machine.waits += 1
    machine.busy.discard(device)


class Stream:
    """A queue of work, which is done only when it must be. Any thread may enter it."""

    def __init__(self, non_blocking=False):
        self.device_id, self.ptr = current_device.get(), id(self) if non_blocking else 0
        self.queued, self.done, self._work = 0, 0, collections.deque()
        with _running:
            _every_stream.add(self)

    def __enter__(self):
        assert self.device_id == current_device.get(), "the stream is of another GPU"
        streams = list(current_streams.get())
        streams[self.device_id] = self
        _entered.set((*_entered.get(), current_streams.set(tuple(streams))))
        return self

    def __exit__(self, *_):
        *outer, token = _entered.get()
        _entered.set(tuple(outer))
        current_streams.reset(token)

    def put(self, work):
        with _running:
            self._work.append(work)
            self.queued += 1

    def run(self, count=None):
        """Do the first `count` pieces of work that were ever queued, or all."""
        with _running:
            while self.done < (self.queued if count is None else count):
                self.done += 1
                self._work.popleft()()

    def wait_event(self, event):
        stream, count = event.place
        self.put(lambda: stream and stream.run(count))

    def synchronize(self):
        self.run()
        waited(self.device_id)


def submit(work):
    """Work on the default stream is done at once."""
    current_stream().put(work) if current_stream() else work()


def catch_up():
    """NumPy does the work of CuPy's own kernels at once, so the work before them is done first."""
    if current_stream():
        current_stream().run()


class Event:
    """It has no clock: a millisecond passes for each kernel, and one more between any two."""

    def __init__(self, block=False, disable_timing=False):
        self.has_time, self.place, self._device = (
            not disable_timing,
            (None, 0),
            current_device.get(),
        )

    def record(self):
        assert self._device == current_device.get(), "the event is of another GPU"
        self.launches = len(machine.launches)
        self.place = current_stream(), current_stream().queued if current_stream() else 0

    @property
    def done(self):
        stream, count = self.place
        return stream is None or stream.done >= count

    def synchronize(self):
        stream, count = self.place
        if stream:
            stream.run(count)
        self.is_waited_for = True
        waited(self._device)


def elapsed_milliseconds(start, end):
    assert start.has_time, "cudaErrorInvalidResourceHandle"
    assert end.has_time, "cudaErrorInvalidResourceHandle"
    assert end.done if end.place[0] else hasattr(end, "is_waited_for"), "cudaErrorNotReady"
    return 1.0 + end.launches - start.launches
