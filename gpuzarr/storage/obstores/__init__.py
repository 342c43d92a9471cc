"""Implements `Folder` through obstore, for Google Cloud Storage, Azure and web servers.

`folder` makes the requests that all three share, `services` adds what is particular to the two
clouds, and `web` to web servers. `clients` keeps the connections and explains their errors.
obstore and Zarr are imported when they are first needed.
"""
