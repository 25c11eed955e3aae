"""PostgreSQL and SQLite, through ADBC. Only the client connects to them."""
