"""What a stream says about itself: its header, settings, mode and tiling.

The rules that decide a stream's bytes are in codecs/stream, which `native` loads. This package runs
no kernel and needs NumPy alone. Of gpuzarr, it may import only `errors` and `messages`.
"""
