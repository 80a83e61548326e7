"""Coverage studies. Start reading at trial/plain.py."""
