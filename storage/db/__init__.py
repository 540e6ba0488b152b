"""The SQLite engine, schema, migrations and shared SQL expressions."""
