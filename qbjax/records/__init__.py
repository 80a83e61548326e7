"""Reads measured records, from files or from tables in memory, into arrays. `reader.read_record` is the way in."""
