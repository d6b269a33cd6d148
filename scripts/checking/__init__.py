"""The parts of gpu_check.py. They need nothing but Python's own library."""
