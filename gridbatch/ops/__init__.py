"""The operators: batches in, batches out. No asyncio and no sockets."""
