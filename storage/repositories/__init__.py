"""All queries and writes. Functions take a connection, so that callers can combine them in one transaction."""
