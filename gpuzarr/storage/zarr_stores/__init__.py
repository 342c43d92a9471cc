"""Implements `Listing` and `Folder` on any of Zarr's stores, and a Zarr store on any `Listing`.

`folder` serves any store, and `icechunk` an Icechunk session, which holds only Zarr's own keys.
`places` picks one for a store, and says where the store lies. `zips` lists a zip file, and
`read_only` lets Zarr read it, or a folder of obstore's. Importing any of them imports Zarr.
"""
