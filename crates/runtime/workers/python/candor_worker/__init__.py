"""Runs a Python handler for the front. Needs Python 3.7 and nothing else."""
