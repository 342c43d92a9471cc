import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.locations import File

AXES = st.lists(st.lists(st.integers(0, 9), min_size=3, max_size=3).map(sorted), max_size=4)


@given(axes=AXES, order=st.sampled_from("CF"), request_bytes=st.sampled_from([1, 8, 64, 4096]))
def test_any_region_is_that_slice_of_the_array(axes, order, request_bytes, tmp_path_factory):
    shape, region = tuple(n for _, _, n in axes), tuple(slice(a, b) for a, b, _ in axes)
    array = np.arange(np.prod(shape), dtype=">i4").reshape(shape)
    folder = tmp_path_factory.getbasetemp()
    (folder / "strided").write_bytes(b"abc" + array.tobytes(order))
    file = File(LocalFolder(folder, request_bytes), "strided")
    reader = StridedReader.contiguous(file, 3, shape, array.dtype, order == "F")
    np.testing.assert_array_equal(
        reader.read(region, np.ones(4096, "u1")), array[(*region, ...)], strict=True
    )
