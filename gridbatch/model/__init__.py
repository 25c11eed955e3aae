"""Plain frozen values that every part shares. Nothing here imports pyarrow."""
