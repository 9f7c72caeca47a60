from .table_writing import table_writer as table_writer
from .table_writing import write_table as write_table
