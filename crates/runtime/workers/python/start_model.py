"""Starts a model's worker. The arguments are the folders that hold the model's dependencies."""

import sys

from candor_worker.model.worker import serve

if __name__ == "__main__":
    serve(sys.argv[1:])
