"""The forecast errors in docs/accuracy.md: `python -m bench.accuracy`."""
