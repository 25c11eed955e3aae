"""Types, keys and kernels on Arrow arrays, and the streams of batches that hold them."""

from gridbatch.columns.pandas_on_demand import defer_pandas

defer_pandas()
