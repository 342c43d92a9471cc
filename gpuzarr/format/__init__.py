"""What a stream says about itself: its header, settings, mode, grid and tiling.

It runs no kernel and needs NumPy alone. Of gpuzarr, it may import only `errors` and `messages`.
"""
