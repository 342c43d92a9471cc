"""Stands in for the parts of CuPy that gpuzarr and Zarr use, and is as strict as CuPy is.

Device arrays never turn into NumPy arrays unasked, fresh memory is junk, and memory belongs to one
of two GPUs. `streams` queues their work, and `machine` sets the schedule and records what happened.
"""

import weakref
from types import SimpleNamespace

import numpy as np

from tests.emulator import library, streams
from tests.emulator.streams import (
    Device,
    Event,
    Stream,
    catch_up,
    current_device,
    current_stream,
    current_streams,
    elapsed_milliseconds,
    submit,
    waited,
)

__version__ = "14.2.0"

_every_array = weakref.WeakValueDictionary()


def __getattr__(name):
    if name == "machine":
        return streams.machine
    raise AttributeError(name)


def _pin(nbytes):
    streams.machine.pinned_pool_bytes += nbytes
    streams.machine.pinned.append(np.full(nbytes, 0xA5, "u1"))
    return streams.machine.pinned[-1].data


def _check_pinned_copy(host, device):
    assert (host.shape, host.dtype) == (device.shape, device.dtype)
    assert host.flags.c_contiguous, "CuPy would copy it to pageable memory first"
    assert any(np.may_share_memory(host, buffer) for buffer in streams.machine.pinned), (
        "it is not pinned"
    )


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


def get_default_pinned_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: setattr(streams.machine, "pinned_pool_bytes", 0))


def _check_type(dtype):
    """For a new array, or for one of CuPy's own kernels."""
    if not dtype.isnative or (dtype.name == "bfloat16" and not streams.machine.knows_bfloat16):
        raise ValueError(f"Unsupported dtype {dtype}")


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._values
    return type(value)(map(_unwrap, value)) if isinstance(value, list | tuple) else value


def _wrap(value, device=None):
    if isinstance(value, np.ndarray):
        return ndarray(value, current_device.get() if device is None else device)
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
        if current_stream():
            catch_up()
            values = derive(self._values)
        return _wrap(values, self._device)

    def _run_kernel(self):
        _check_type(self.dtype)
        assert self._device == current_device.get(), "the array is on another GPU"
        streams.machine.busy.add(self._device)
        catch_up()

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
        assert self._device == current_device.get(), "the taker would wait for another GPU"
        return self._values.__dlpack__(**options)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, types, args, kwargs):
        assert function is not np.may_share_memory, "CuPy's misses memory from other libraries"
        catch_up()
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
        streams.machine.bytes_to_host += self.nbytes
        is_ordered = current_stream() is current_streams.get()[self._device]
        assert is_ordered, "the copy would go on the stream of another GPU"
        if out is None:
            if not self.flags.c_contiguous:
                _check_type(self._values.dtype.newbyteorder("="))
            catch_up()
            waited(self._device)
            return self._values.copy()
        _check_pinned_copy(out, self)
        submit(lambda: np.copyto(out, self._values))
        if blocking:
            catch_up()
            waited(self._device)
        return out

    def set(self, values):
        if current_stream():  # where a copy is meant to overlap other work
            _check_pinned_copy(values, self)
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        streams.machine.busy.add(self._device)
        streams.machine.bytes_to_device += self.nbytes
        submit(lambda: np.copyto(self._values, values))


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
    if values.nbytes > min(
        streams.machine.largest_allocation, streams.machine.memory - streams.machine.allocated
    ):
        raise OutOfMemoryError(f"Out of memory allocating {values.nbytes} bytes")
    _count(streams.machine, values.nbytes)
    weakref.finalize(values, _count, streams.machine, -values.nbytes)
    return _wrap(values)


def asarray(value, dtype=None, order=None):
    if hasattr(value, "__cuda_array_interface__"):
        value = value.__cuda_array_interface__["emulated"]
        catch_up()
        if value.device.id == current_device.get():
            return _wrap(np.asarray(value._values, dtype, order))
        assert value.device.id not in streams.machine.busy, (
            "the copy would not wait for the other GPU"
        )
    else:
        _check_type(np.asarray(value).dtype.newbyteorder("="))
        streams.machine.bytes_to_device += np.asarray(value).nbytes
        streams.machine.pinned_pool_bytes = max(
            streams.machine.pinned_pool_bytes, np.asarray(value).nbytes
        )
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
    catch_up()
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
    streams.machine.scatters += 1
    order = np.random.default_rng(streams.machine.scatters).permutation(arrays[0].size)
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
    if not streams.machine.has_cufft:
        raise ImportError('Failure finding "libcufft.so"')
    waves = _compute(lambda values: np.fft.fftn(values.T).T[..., : a.shape[-1] // 2 + 1].copy(), a)
    streams.machine.fft_plans.append(empty(waves.shape, waves.dtype))
    return waves


fft = SimpleNamespace(
    rfftn=_rfftn, config=SimpleNamespace(get_plan_cache=lambda: streams.machine.fft_plans)
)


def _argument_bytes(value):
    if isinstance(value, ndarray):
        assert value.device.id == current_device.get(), "the array is on another GPU"
        return np.uint64(value.data.ptr).tobytes()
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size == 1):
        return value.tobytes()
    raise TypeError(f"a {type(value).__name__} has no definite type as a kernel's argument")


class _Module:
    """Its "cubin" is the name of the module."""

    def load(self, cubin):
        self._library, self._device = library.load(cubin.decode()), current_device.get()

    def get_function(self, kernel):
        def call(blocks, threads, arguments):
            assert self._device == current_device.get(), "the module was loaded on another GPU"
            streams.machine.launches.append((kernel, blocks, [_describe(a) for a in arguments]))
            streams.machine.streams.add(current_stream())
            streams.machine.busy.add(self._device)
            packed, seed = list(map(_argument_bytes, arguments)), len(streams.machine.launches)
            job = self._library, kernel, blocks, *threads, packed, streams.machine.schedule, seed
            # CuPy's pool gives freed memory only to later work on the same stream.
            in_use = [array() for array in _every_array.valuerefs()] if current_stream() else None
            submit(lambda in_use=in_use: library.launch(*job))

        return call


def _describe(argument):
    return "pointer" if isinstance(argument, ndarray) else argument.dtype


def _device_count():
    if streams.machine.gpus == 0:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return streams.machine.gpus


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Module=_Module,
    Stream=Stream,
    alloc_pinned_memory=_pin,
    get_current_stream=lambda: current_stream() or Stream(),
    get_elapsed_time=elapsed_milliseconds,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        deviceSynchronize=lambda: None,
        getDevice=current_device.get,
        getDeviceCount=_device_count,
        getDeviceProperties=lambda index: {"name": b"emulated", "major": 9, "minor": 0},
    ),
)
