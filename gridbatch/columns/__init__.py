"""Types, keys and kernels on Arrow arrays, and the streams of batches that hold them."""
