"""The benchmark grid and the GPU report. `python -m bench --help` says how to run them."""
