"""Starts a worker. The arguments are the folders that hold the function's dependencies."""

import sys

from candor_worker.function import serve

if __name__ == "__main__":
    serve(sys.argv[1:])
