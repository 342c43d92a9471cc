"""The means by which tests/test_docs.py runs the manual.

`blocks` finds a page's code, and `outputs` compares what a tutorial shows with what was printed.
`reader` runs the code as a reader would, among the files of `samples`. It and its commands are
forked by `server`, so that the libraries are imported once. `offline` keeps them off the network.
"""
