"""The replicated file system: name node, data node, client and segment format."""
