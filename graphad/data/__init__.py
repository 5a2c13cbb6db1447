"""Data files, tables or archives of arrays: read into inputs, and written back.

Arrow holds the cells. `reading` imports the modules that need it only when it meets a table.
"""
