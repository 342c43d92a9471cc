"""Looks at HDF5 files with the gpuzarr filter through h5py, and not through gpuzarr's reader."""

import h5py

import gpuzarr.hdf5


def has_filter(dataset):
    return dataset.id.get_create_plist().get_filter_by_id(gpuzarr.hdf5.FILTER_ID) is not None


def raw_chunks(dataset):
    """The stored bytes of each chunk, by its corner."""
    corners = (
        dataset.id.get_chunk_info(n).chunk_offset for n in range(dataset.id.get_num_chunks())
    )
    return {corner: dataset.id.read_direct_chunk(corner)[1] for corner in corners}


def damage_chunk(path, name, number):
    """Flips a bit in the middle of a chunk."""
    with h5py.File(path) as root:
        chunk = root[name].id.get_chunk_info(number)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 4
    path.write_bytes(content)


def read(path, name):
    with h5py.File(path) as root:
        return root[name][()]
