"""From paths to files, here and in S3."""
