"""Lists every format of source file. A new format is one module, and one entry in `FORMATS`.

Zarr folders, Python objects and raw files are not listed, as no file's content identifies them.
"""

from __future__ import annotations

from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.core.source_format import Content, SourceFormat, first_match, starts_with
from gpuzarr.sources.flat import netcdf3, npy
from gpuzarr.sources.hdf5 import tree as hdf5
from gpuzarr.sources.snapshots.amrex import plotfile
from gpuzarr.sources.snapshots.bigfile import blocks as bigfile_blocks
from gpuzarr.sources.snapshots.bigfile.snapshot import add_bigfile, is_block_header
from gpuzarr.sources.snapshots.gadget import binary as gadget
from gpuzarr.sources.snapshots.gadget import catalogues
from gpuzarr.sources.snapshots.gadget import hdf5 as gadget_hdf5
from gpuzarr.sources.snapshots.gadget.records import is_gadget
from gpuzarr.sources.snapshots.genericio import header as genericio_header
from gpuzarr.sources.snapshots.genericio.partitions import add_genericio
from gpuzarr.sources.snapshots.tipsy.binary import add_tipsy, is_tipsy
from gpuzarr.storage.locations import File


def _add_zip(source: Source, file: File) -> None:
    from gpuzarr.sources.zarr.zips import add_zip  # which imports Zarr

    add_zip(source, file)


NPY = SourceFormat(".npy", starts_with(npy.MAGIC), npy.add_npy)
NETCDF3 = SourceFormat("NetCDF", starts_with(*netcdf3.MAGICS), netcdf3.add_netcdf3)
HDF5 = SourceFormat(
    "HDF5",
    lambda probe: hdf5.is_hdf5(probe.stream, probe.size),
    hdf5.add_hdf5,
    note_siblings=catalogues.note_other_parts,
)

FORMATS: list[SourceFormat] = [
    NPY,
    NETCDF3,
    SourceFormat("zipped Zarr", starts_with(b"PK\x03\x04"), _add_zip),
    SourceFormat(
        "Gadget HDF5",
        lambda probe: gadget_hdf5.is_snapshot(probe.label, probe.file),
        gadget_hdf5.add_gadget_hdf5,
        Content.SNAPSHOT,
        container=HDF5,
    ),
    SourceFormat(
        "halo catalogue",
        lambda probe: catalogues.is_part(probe.label, probe.file),
        gadget_hdf5.add_gadget_hdf5,
        Content.CATALOGUE,
        container=HDF5,
    ),
    HDF5,
    SourceFormat(
        "GenericIO", starts_with(*genericio_header.MAGICS), add_genericio, Content.SNAPSHOT
    ),
    SourceFormat("AMReX", plotfile.is_header, plotfile.add_plotfile, Content.SNAPSHOT),
    SourceFormat(
        "bigfile",
        is_block_header,
        add_bigfile,
        Content.SNAPSHOT,
        subfolder_file=bigfile_blocks.HEADER,
    ),
    SourceFormat("Tipsy", lambda probe: is_tipsy(probe.start), add_tipsy, Content.SNAPSHOT),
    SourceFormat(
        "Gadget", lambda probe: is_gadget(probe.start), gadget.add_gadget, Content.SNAPSHOT
    ),
]
"""The first that recognises a file reads it. So a format comes before its container, and those
with a magic number come before Tipsy and Gadget, whose headers have none."""


def outer_formats() -> list[SourceFormat]:
    """Return the formats that lie in no container."""
    return [found for found in FORMATS if found.container is None]


def outer_format_of(file: File) -> SourceFormat | None:
    """Return a file's format without looking inside a container, so even if it is damaged."""
    return first_match(outer_formats(), file, file.location)
