"""Write a store out as plain Zarr with zstd, or as HDF5, NetCDF 4, .npy, raw, Gadget or Tipsy."""

from __future__ import annotations

import argparse
import math

from gpuzarr.cli import options

SUMMARY = "write a store out in a form that needs no gpuzarr"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr decompress` to its parser."""
    parser.add_argument(
        "store",
        metavar="STORE",
        help="a store, one array in it, or a compressed HDF5 or NetCDF file",
    )
    parser.add_argument("target", metavar="TARGET", help="a path, or an s3://, gs:// or az:// URL")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("zarr", "hdf5", "netcdf", "npy", "raw", "gadget2", "tipsy"),
        help="by default, that of TARGET's suffix, such as .h5, .nc, .npy or .raw; or else zarr. "
        "With hdf5 or netcdf, a folder gets a plain copy of each compressed file of STORE",
    )
    options.add_zarr_format(parser)
    parser.add_argument(
        "--portable",
        action="store_true",
        help="write lossy arrays as integers with a scale_factor, which any reader of Zarr opens "
        "at close to the lossy size",
    )
    parser.add_argument(
        "--deflate",
        type=int,
        metavar="LEVEL",
        help="compress an HDF5 or NetCDF file with shuffle and deflate, at a level from 1 to 9",
    )
    parser.add_argument(
        "--keep-compressed",
        action="store_true",
        help="copy the streams into an HDF5 or NetCDF file, which then needs the gpuzarr filter",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a store or a file of the same format"
    )
    options.add_selection(parser)
    particles = parser.add_argument_group("a snapshot")
    particles.add_argument(
        "--box",
        type=_box,
        metavar="X0:X1,Y0:Y1,Z0:Z1",
        help="write only the particles in this region, in the positions' units; it may cross a "
        "face of the periodic box, and an end that is left out is open",
    )
    particles.add_argument(
        "--single-precision",
        action="store_true",
        help="in a Gadget or Tipsy file, round floats of 64 bits to 32, as some halo finders need",
    )
    options.add_scratch(particles, "restore the order of --keep-order", "beside TARGET")
    running = parser.add_argument_group("running")
    options.add_device(running)
    options.add_cluster(running)
    options.add_json(running)


def run(arguments: argparse.Namespace) -> int:
    """Write the store out, print the report, and return the exit status."""
    from gpuzarr.pipelines.export.decompress import decompress_store

    with options.client_of(arguments) as client:
        report = decompress_store(
            arguments.store,
            arguments.target,
            file_format=arguments.format,
            zarr_format=arguments.zarr_format,
            portable=arguments.portable,
            deflate=arguments.deflate,
            keep_compressed=arguments.keep_compressed,
            single_precision=arguments.single_precision,
            device=arguments.device,
            client=client,
            workers=arguments.workers,
            overwrite=arguments.overwrite,
            progress=True,
            **options.selection_of(arguments),
            box=arguments.box,
            scratch=arguments.scratch,
        )
    options.show(report, arguments)
    return 0


def _box(text: str) -> list[tuple[float, float]]:
    """Parse the value of --box into a pair of ends for each axis."""
    try:
        (x0, x1), (y0, y1), (z0, z1) = (axis.strip().split(":") for axis in text.split(","))
        pairs = (x0, x1), (y0, y1), (z0, z1)
        return [(float(low or -math.inf), float(high or math.inf)) for low, high in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a range for each of x, y and z, such as 0:10,20:30,-5:5, not {text!r}"
        ) from None
