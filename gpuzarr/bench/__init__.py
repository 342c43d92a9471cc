"""The measurements of `gpuzarr bench`, a part to a file. Nothing here is public."""
