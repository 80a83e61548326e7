"""The engine: it does what trial/plain.py does, but for many trials at once, in float32, and tuned for speed."""
