"""The parts of compare_cuda.py."""
