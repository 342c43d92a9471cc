"""Writes a snapshot in Gadget's or Tipsy's binary format. Start at `export`.

`recorded` lays out the files that the store was made of. For any other store, `gadget` and `tipsy`
lay out new ones from what `particles` finds. Each gives the `parts` that `writer` writes.
"""
