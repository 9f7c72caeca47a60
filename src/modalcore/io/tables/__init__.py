"""Reading and writing tables: delimited text, workbooks, Parquet, and the arrays of other files."""
