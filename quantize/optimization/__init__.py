"""Pruning, clustering and quantization-aware training, on tensorflow-model-optimization's primitives."""
