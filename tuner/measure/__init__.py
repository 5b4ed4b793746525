"""Build programs, run them in a worker process, check and time them."""
