"""Build and time batches on the workers of a `concurrent.futures.Executor`."""
