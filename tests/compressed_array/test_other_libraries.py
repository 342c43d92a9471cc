"""Dask, and tensors through DLPack."""

import ctypes
import subprocess
import sys

import dask.array
import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from gpuzarr import CompressedArray
from tests.support import awkward
from tests.support.checks import assert_same_bits, assert_within


@pytest.fixture
def held():
    return CompressedArray(awkward.field((40, 64, 96)), abs_error=0.1, chunks=(10, 32, 96))


def test_dask_reads_it_lazily_and_stores_into_it(held):
    lazy = dask.array.from_array(held, chunks=(15, 64, 50))
    assert_same_bits(lazy[3:20, ::-2].compute(), held[...][3:20, ::-2])
    target = CompressedArray(np.zeros(held.shape, "f4"), abs_error=0.1)
    dask.array.store(lazy, target, lock=False, scheduler="threads")
    assert_same_bits(target[...], held[...])
    target[0] = 1
    assert dask.array.from_array(target).name != dask.array.from_array(held).name


def test_it_travels_between_workers_compressed(held, client):
    first, second = client.nthreads()
    made = client.submit(CompressedArray, held[...], abs_error=0.1, workers=[first])
    assert (
        client.submit(np.asarray, made, workers=[second]).result().tobytes() == held[...].tobytes()
    )
    log = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))[second]
    assert 0.8 * held.compressed_nbytes < log[-1]["total"] < 1.2 * held.compressed_nbytes
    total = dask.array.from_array(held).sum(dtype="f8").compute(scheduler=client)
    assert total == pytest.approx(held[...].sum(dtype="f8"))


class Header(ctypes.Structure):
    """How a DLTensor starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def header_of(capsule):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return Header.from_address(
        get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )


class OldTensor:
    """Of bfloat16, from a library that knows only the first version of DLPack."""

    def __init__(self, bits):
        self.bits = bits

    def __dlpack_device__(self):
        return self.bits.__dlpack_device__()

    def __dlpack__(self, stream=None):
        capsule = self.bits.__dlpack__()
        header_of(capsule).code = 4
        return capsule


def test_bfloat16_comes_and_goes_through_dlpack(cupy):
    array = awkward.field().astype(ml_dtypes.bfloat16)
    for bits, device in ((array.view("u2"), "cpu"), (cupy.asarray(array.view("u2")), "cuda")):
        held = CompressedArray(OldTensor(bits.T), lossless=True)
        assert held.device == device
        assert_same_bits(np.asarray(held), array.T)
        capsule = held.__dlpack__()
        assert (header_of(capsule).code, header_of(capsule).bits) == (4, 16)
        assert gpuzarr.inspect(gpuzarr.compress(held, lossless=True)).dtype == array.dtype


def test_a_tensor_is_exported_while_its_own_gpu_is_current(emulated):
    class Strict(OldTensor):
        def __dlpack__(self, stream=None):
            assert emulated.cuda.runtime.getDevice() == 1
            return super().__dlpack__(stream)

    array = awkward.field().astype(ml_dtypes.bfloat16)
    with emulated.cuda.Device(1):
        bits = emulated.asarray(array.view("u2"))
    stream = gpuzarr.compress(Strict(bits), lossless=True)
    assert_same_bits(gpuzarr.decompress(stream.get()), array)


def test_it_needs_numpy_alone():
    program = (
        "import sys, gpuzarr; a = gpuzarr.CompressedArray([1.5], abs_error=1); (a + a)[0]; "
        "print(*{'zarr', 'dask', 'cupy', 'torch', 'ml_dtypes'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "complex64"])
def test_pytorch_tensors_go_there_and_back(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(awkward.field()).to(getattr(torch, dtype)).T.requires_grad_()
    if dtype == "complex64":
        tensor = (tensor * (1 + 2j)).conj()
        assert np.array_equal(CompressedArray(tensor.imag, lossless=True), tensor.imag.tolist())
    held = CompressedArray(tensor[:50], lossless=True)
    held.append(tensor[50:])
    back = torch.from_dlpack(held)
    assert (back.dtype, back.tolist()) == (tensor.dtype, tensor.tolist())

    out = torch.empty_like(back)
    gpuzarr.decompress(gpuzarr.compress(tensor, abs_error=0.25), out=out)
    assert_within(np.array(out.tolist()), np.array(tensor.tolist()), 0.25)
