"""Train a small PyTorch model on batches that are read from a compressed store.

`gpuzarr.read` decodes each batch where the model is. With a GPU, only compressed bytes cross
the bus. The model learns to predict the next frame of a drifting wave from the present one.
"""

import importlib.util
import tempfile

import numpy as np
import torch
import zarr

import gpuzarr

SAMPLES, SIDE, BATCH, EPOCHS = 256, 32, 32, 4
has_gpu = torch.cuda.is_available() and importlib.util.find_spec("cupy") is not None
device = "cuda" if has_gpu else "cpu"
random = np.random.default_rng(0)
torch.manual_seed(0)

# Each sample is two frames. Samples are stored in random order, so a slice is a random batch.
y, x = np.mgrid[:SIDE, :SIDE]
kx, ky, phase = random.uniform([0.2, -0.5, 0], [0.8, 0.5, 6.3], (SAMPLES, 3)).T[..., None, None]
frames = np.stack([np.sin(kx * (x - step) + ky * y + phase) for step in (0, 1)], axis=1)

with tempfile.TemporaryDirectory() as folder:
    # A batch is whole chunks, so nothing is decoded that it does not use.
    store = zarr.create_array(
        folder,
        data=frames.astype("float32"),
        chunks=(8, 2, SIDE, SIDE),
        shards=(128, 2, SIDE, SIDE),
        serializer=gpuzarr.GPUZarrCodec(abs_error=1e-3),
        compressors=None,
    )

    model = torch.nn.Conv2d(1, 1, 3, padding=1).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    for epoch in range(EPOCHS):
        total = 0.0
        for start in random.permutation(range(0, SAMPLES, BATCH)):
            # DLPack hands the NumPy or CuPy array to PyTorch with no copy, and in stream order.
            batch = torch.from_dlpack(gpuzarr.read(store, slice(start, start + BATCH), device))
            loss = torch.nn.functional.mse_loss(model(batch[:, :1]), batch[:, 1:])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch} on {device}: loss {total * BATCH / SAMPLES:.4f}")
