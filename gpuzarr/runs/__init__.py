"""A whole run of a simulation: a folder of snapshots and catalogues, each with a store of its own.

`members` finds them, `api` compresses or verifies each in turn, and `results` has the one table. It
may import `store_api`, `verify_api` and all below them.
"""
