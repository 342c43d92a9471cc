"""What a stream says about itself: its header, settings, grid and tiling."""
