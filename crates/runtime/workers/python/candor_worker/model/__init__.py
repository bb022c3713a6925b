"""Serves a class that follows Seldon's Python contract, by the Seldon and V2 protocols."""
