"""edgeproof beside the stock tools. Each module prints a table of the docs: `python -m benchmarks.speed`."""
