"""Rows on the disk, and what is made of them."""
