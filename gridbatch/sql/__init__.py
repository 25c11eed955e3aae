"""SQL: from sqlglot's tree to the logical plan. Importing any module here loads sqlglot."""
