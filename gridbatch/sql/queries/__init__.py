"""The clauses of a query, as logical nodes."""
