"""The CPU and CUDA back ends, which give the same bytes, and the choice between them."""
