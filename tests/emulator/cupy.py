"""Stands in for the parts of CuPy that gpuzarr and Zarr use, and is as strict as CuPy is.

Device arrays never turn into NumPy arrays unasked, fresh memory is junk, and memory belongs to one
of two GPUs. Copies and launches on a stream other than the default are put off until something
waits for them, so a missing event, or a buffer that is used again too soon, gives wrong bytes.
`machine` sets the schedule and records what happened.
"""

import collections
import contextvars
import threading
import weakref
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from tests.emulator import library

__version__ = "14.2.0"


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
_current = contextvars.ContextVar("device", default=0)
_streams = contextvars.ContextVar("streams", default=(None,) * 8)
_entered = contextvars.ContextVar("entered", default=())
_running = threading.RLock()
_every_stream = weakref.WeakSet()
_every_array = weakref.WeakValueDictionary()


def _stream():
    """Each GPU has its own current one. None is the default stream."""
    return _streams.get()[_current.get()]


class Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        self._token = _current.set(self.id)

    def __exit__(self, *_):
        _current.reset(self._token)

    def synchronize(self):
        with _running:
            for stream in list(_every_stream):
                if stream.device_id == self.id:
                    stream.run()
        _waited(self.id)


def _waited(device):
    machine.waits += 1
    machine.busy.discard(device)


class Stream:
    """A queue of work, which is done only when it must be. Any thread may enter it."""

    def __init__(self, non_blocking=False):
        self.device_id, self.ptr = _current.get(), id(self) if non_blocking else 0
        self.queued, self.done, self._work = 0, 0, collections.deque()
        with _running:
            _every_stream.add(self)

    def __enter__(self):
        assert self.device_id == _current.get(), "the stream is of another GPU"
        streams = list(_streams.get())
        streams[self.device_id] = self
        _entered.set((*_entered.get(), _streams.set(tuple(streams))))
        return self

    def __exit__(self, *_):
        *outer, token = _entered.get()
        _entered.set(tuple(outer))
        _streams.reset(token)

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
        _waited(self.device_id)


def _submit(work):
    """Work on the default stream is done at once."""
    _stream().put(work) if _stream() else work()


def _catch_up():
    """NumPy does the work of CuPy's own kernels at once, so the work before them is done first."""
    if _stream():
        _stream().run()


class Event:
    """It has no clock: a millisecond passes for each kernel, and one more between any two."""

    def __init__(self, block=False, disable_timing=False):
        self.has_time, self.place, self._device = not disable_timing, (None, 0), _current.get()

    def record(self):
        assert self._device == _current.get(), "the event is of another GPU"
        self.launches = len(machine.launches)
        self.place = _stream(), _stream().queued if _stream() else 0

    @property
    def done(self):
        stream, count = self.place
        return stream is None or stream.done >= count

    def synchronize(self):
        stream, count = self.place
        if stream:
            stream.run(count)
        self.is_waited_for = True
        _waited(self._device)


def _elapsed_milliseconds(start, end):
    assert start.has_time, "cudaErrorInvalidResourceHandle"
    assert end.has_time, "cudaErrorInvalidResourceHandle"
    assert end.done if end.place[0] else hasattr(end, "is_waited_for"), "cudaErrorNotReady"
    return 1.0 + end.launches - start.launches


def _pin(nbytes):
    machine.pinned_pool_bytes += nbytes
    machine.pinned.append(np.full(nbytes, 0xA5, "u1"))
    return machine.pinned[-1].data


def _check_pinned_copy(host, device):
    assert (host.shape, host.dtype) == (device.shape, device.dtype)
    assert host.flags.c_contiguous, "CuPy would copy it to pageable memory first"
    assert any(np.may_share_memory(host, buffer) for buffer in machine.pinned), "it is not pinned"


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


def get_default_pinned_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: setattr(machine, "pinned_pool_bytes", 0))


def _check_type(dtype):
    """For a new array, or for one of CuPy's own kernels."""
    if not dtype.isnative or (dtype.name == "bfloat16" and not machine.knows_bfloat16):
        raise ValueError(f"Unsupported dtype {dtype}")


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._values
    return type(value)(map(_unwrap, value)) if isinstance(value, list | tuple) else value


def _wrap(value, device=None):
    if isinstance(value, np.ndarray):
        return ndarray(value, _current.get() if device is None else device)
    return type(value)(map(_wrap, value)) if isinstance(value, list | tuple) else value


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):  # noqa: N801
    _FORWARDED = "shape dtype strides size ndim itemsize nbytes flags T real imag".split()  # noqa: SIM905
    _METHODS = "copy fill ravel reshape squeeze transpose view item".split()  # noqa: SIM905

    def __init__(self, values, device):
        self._values = values
        self._device = device
        self.data = SimpleNamespace(ptr=values.ctypes.data)
        owner = values.base if isinstance(values.base, np.ndarray) else values
        _every_array[id(owner)] = owner

    @property
    def device(self):
        return Device(self._device)

    def _derived(self, derive):
        """A view, or else the result of one of CuPy's own kernels."""
        values = derive(self._values)
        is_array = isinstance(values, np.ndarray)
        if is_array and (not values.size or np.may_share_memory(values, self._values)):
            return _wrap(values, self._device)
        if is_array and values.ndim:
            self._run_kernel()
        if _stream():
            _catch_up()
            values = derive(self._values)
        return _wrap(values, self._device)

    def _run_kernel(self):
        _check_type(self.dtype)
        assert self._device == _current.get(), "the array is on another GPU"
        machine.busy.add(self._device)
        _catch_up()

    def __getattr__(self, name):
        if name in self._FORWARDED:
            return _wrap(getattr(self._values, name), self.device.id)
        if name in self._METHODS:
            return lambda *a, **k: self._derived(lambda values: getattr(values, name)(*a, **k))
        raise AttributeError(name)

    def astype(self, dtype, order="K", copy=True):
        if np.dtype(dtype) == self.dtype:
            return self._derived(lambda values: values.astype(dtype, order, copy=copy))
        return _compute(lambda values: values.astype(dtype, order), self)

    def sum(self, axis=None):
        return _compute(np.sum, self, axis)

    def all(self):
        return _compute(np.all, self)

    def any(self):
        return _compute(np.any, self)

    def __bool__(self):
        return bool(self.get())

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        assert method == "__call__"
        if out is None:
            return _compute(ufunc, *inputs)
        _compute(lambda *values: ufunc(*values, out=out[0]._values), *inputs)
        return out[0]

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "version": 3, "emulated": self}

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **options):
        assert self._device == _current.get(), "the taker would wait for another GPU"
        return self._values.__dlpack__(**options)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, types, args, kwargs):
        assert function is not np.may_share_memory, "CuPy's misses memory from other libraries"
        _catch_up()
        return _wrap(function(*_unwrap(args), **kwargs), self.device.id)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        return self._derived(lambda values: np.asarray(values[_unwrap(key)]))

    def __setitem__(self, key, value):
        if isinstance(value, np.ndarray) and value.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        self._run_kernel()
        self._values[_unwrap(key)] = _unwrap(value)

    def get(self, out=None, blocking=True):
        machine.bytes_to_host += self.nbytes
        is_ordered = _stream() is _streams.get()[self._device]
        assert is_ordered, "the copy would go on the stream of another GPU"
        if out is None:
            if not self.flags.c_contiguous:
                _check_type(self._values.dtype.newbyteorder("="))
            _catch_up()
            _waited(self._device)
            return self._values.copy()
        _check_pinned_copy(out, self)
        _submit(lambda: np.copyto(out, self._values))
        if blocking:
            _catch_up()
            _waited(self._device)
        return out

    def set(self, values):
        if _stream():  # where a copy is meant to overlap other work
            _check_pinned_copy(values, self)
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        machine.busy.add(self._device)
        machine.bytes_to_device += self.nbytes
        _submit(lambda: np.copyto(self._values, values))


def _count(machine, nbytes):
    machine.allocated += nbytes
    machine.most_allocated = max(machine.most_allocated, machine.allocated)


def empty(shape, dtype=float, order="C"):
    values = np.empty(shape, dtype, order)
    _check_type(values.dtype)
    array = _allocated(values)
    values.ravel("K").view("u1")[:] = 0xA5
    return array


class OutOfMemoryError(MemoryError):
    pass


def _allocated(values):
    if values.nbytes > min(machine.largest_allocation, machine.memory - machine.allocated):
        raise OutOfMemoryError(f"Out of memory allocating {values.nbytes} bytes")
    _count(machine, values.nbytes)
    weakref.finalize(values, _count, machine, -values.nbytes)
    return _wrap(values)


def asarray(value, dtype=None, order=None):
    if hasattr(value, "__cuda_array_interface__"):
        value = value.__cuda_array_interface__["emulated"]
        _catch_up()
        if value.device.id == _current.get():
            return _wrap(np.asarray(value._values, dtype, order))
        assert value.device.id not in machine.busy, "the copy would not wait for the other GPU"
    else:
        _check_type(np.asarray(value).dtype.newbyteorder("="))
        machine.bytes_to_device += np.asarray(value).nbytes
        machine.pinned_pool_bytes = max(machine.pinned_pool_bytes, np.asarray(value).nbytes)
    values = np.array(_unwrap(value), dtype, order=order or "K")
    if values.ndim == 0 and values == 0:  # CuPy fills a scalar in, and any zero by memset
        values = np.zeros_like(values)
    return _wrap(values.astype(values.dtype.newbyteorder("="), copy=False))


array = asanyarray = asarray


def from_dlpack(value):
    kind, device = value.__dlpack_device__()
    assert kind == 2, "it is not on a GPU"
    return _wrap(np.from_dlpack(value), device)


def asnumpy(value):
    return value.get() if isinstance(value, ndarray) else np.asarray(value)


def frombuffer(buffer, dtype):
    return asarray(np.frombuffer(buffer, dtype))


def concatenate(arrays):
    _catch_up()
    return _wrap(np.concatenate(_unwrap(list(arrays))))


def _operand(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if not isinstance(value, ndarray):
        return value
    value._run_kernel()
    values = value._values
    if values.dtype == np.float32:  # CuPy compiles its kernels with -ftz=true
        return np.where(np.abs(values) < np.finfo("f4").tiny, np.copysign(0, values), values)
    return values


def _compute(function, *operands):
    """One of CuPy's own kernels. It takes no host arrays, and even a scalar stays on the GPU."""
    with np.errstate(all="ignore"):
        result = np.asarray(function(*map(_operand, operands)))
    is_in_place = any(result is _unwrap(operand) for operand in operands)
    return _wrap(result) if is_in_place else _allocated(result)


def _kernel(function):
    return lambda *operands: _compute(function, *operands)


zeros, ones, arange, where = map(_kernel, (np.zeros, np.ones, np.arange, np.where))
floor, rint, sqrt, isfinite, clip = map(_kernel, (np.floor, np.rint, np.sqrt, np.isfinite, np.clip))


def stack(arrays, axis=0):
    return _compute(lambda *values: np.stack(values, axis), *arrays)


def broadcast_to(array, shape):
    return _wrap(np.broadcast_to(array._values, shape), array.device.id)


def copyto(dst, src, where):
    np.copyto(dst._values, _operand(src), where=_operand(where))


def _in_any_order(*arrays):
    """Atomic additions come in an order that differs from launch to launch."""
    machine.scatters += 1
    order = np.random.default_rng(machine.scatters).permutation(arrays[0].size)
    return (_operand(array).ravel()[order] for array in arrays)


def bincount(x, weights, minlength):
    assert x.ndim == 1, "object too deep for desired array"
    assert x.shape == weights.shape, "The weights and list don't have the same length."
    assert x.size, "CuPy 13 takes the maximum of x"
    return _allocated(np.bincount(*_in_any_order(x, weights), minlength))


def _add_at(a, indices, b):
    assert (a.dtype, b.dtype, indices.shape) == (float, float, b.shape)
    np.add.at(_operand(a), *_in_any_order(indices, b))


add = SimpleNamespace(at=_add_at)


def _rfftn(a):
    """It rounds differently from NumPy's, as cuFFT does, by taking the axes in another order."""
    if not machine.has_cufft:
        raise ImportError('Failure finding "libcufft.so"')
    waves = _compute(lambda values: np.fft.fftn(values.T).T[..., : a.shape[-1] // 2 + 1].copy(), a)
    machine.fft_plans.append(empty(waves.shape, waves.dtype))
    return waves


fft = SimpleNamespace(
    rfftn=_rfftn, config=SimpleNamespace(get_plan_cache=lambda: machine.fft_plans)
)


def _argument_bytes(value):
    if isinstance(value, ndarray):
        assert value.device.id == _current.get(), "the array is on another GPU"
        return np.uint64(value.data.ptr).tobytes()
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size == 1):
        return value.tobytes()
    raise TypeError(f"a {type(value).__name__} has no definite type as a kernel's argument")


class _Module:
    """Its "cubin" is the name of the module."""

    def load(self, cubin):
        self._library, self._device = library.load(cubin.decode()), _current.get()

    def get_function(self, kernel):
        def call(blocks, threads, arguments):
            assert self._device == _current.get(), "the module was loaded on another GPU"
            machine.launches.append((kernel, blocks, [_describe(a) for a in arguments]))
            machine.streams.add(_stream())
            machine.busy.add(self._device)
            packed, seed = list(map(_argument_bytes, arguments)), len(machine.launches)
            job = self._library, kernel, blocks, *threads, packed, machine.schedule, seed
            # CuPy's pool gives freed memory only to later work on the same stream.
            in_use = [array() for array in _every_array.valuerefs()] if _stream() else None
            _submit(lambda in_use=in_use: library.launch(*job))

        return call


def _describe(argument):
    return "pointer" if isinstance(argument, ndarray) else argument.dtype


def _device_count():
    if machine.gpus == 0:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return machine.gpus


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Module=_Module,
    Stream=Stream,
    alloc_pinned_memory=_pin,
    get_current_stream=lambda: _stream() or Stream(),
    get_elapsed_time=_elapsed_milliseconds,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        deviceSynchronize=lambda: None,
        getDevice=_current.get,
        getDeviceCount=_device_count,
        getDeviceProperties=lambda index: {"name": b"emulated", "major": 9, "minor": 0},
    ),
)
