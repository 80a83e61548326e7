"""The tuned pass: what trial/plain.py does, for many trials at once, in float32."""
