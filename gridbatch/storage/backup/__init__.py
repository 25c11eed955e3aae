"""Full backups: tables with their records, in a folder or in S3."""
