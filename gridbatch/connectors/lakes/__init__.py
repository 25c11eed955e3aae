"""Delta and Iceberg tables: their libraries read the log, and our tasks read the files."""
