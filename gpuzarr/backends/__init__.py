"""The CPU and CUDA back ends, which give the same bytes, and the choice between them.

`protocol` says what each offers, and `choice` picks one. Of gpuzarr, it may import `indexing`,
`format`, `errors` and `messages`. It needs NumPy alone, and imports CuPy on first use.
"""
