"""S3, through botocore: pyarrow can neither call an upload off nor pin a read to one version."""
