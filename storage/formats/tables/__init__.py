"""Label files with one row per label: CSV, Excel, Parquet, JSON and Label Studio."""
