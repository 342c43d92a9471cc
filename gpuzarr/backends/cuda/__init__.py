"""The CUDA back end. Importing it touches no CUDA state."""
