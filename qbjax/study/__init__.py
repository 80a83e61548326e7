"""Coverage studies, which count how often a bound fails over simulated trials. Start reading at trial/plain.py."""
