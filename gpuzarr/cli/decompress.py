"""Write a store out as plain Zarr with zstd, or as one HDF5, NetCDF 4, .npy or raw file."""

from __future__ import annotations

import argparse

from gpuzarr.cli import options

SUMMARY = "write a store out in a form that needs no gpuzarr"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr decompress` to its parser."""
    parser.add_argument(
        "store",
        metavar="STORE",
        help="a store, one array in it, or a compressed HDF5 or NetCDF file",
    )
    parser.add_argument("target", metavar="TARGET", help="a path or an s3:// URL")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("zarr", "hdf5", "netcdf", "npy", "raw"),
        help="by default, that of TARGET's suffix, such as .h5, .nc, .npy or .raw; or else zarr",
    )
    options.add_zarr_format(parser)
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
            deflate=arguments.deflate,
            keep_compressed=arguments.keep_compressed,
            device=arguments.device,
            client=client,
            workers=arguments.workers,
            overwrite=arguments.overwrite,
            progress=True,
            **options.selection_of(arguments),
        )
    options.show(report, arguments)
    return 0
