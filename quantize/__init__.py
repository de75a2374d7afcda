"""Post-training int8 quantization, as functions from Graph to Graph."""
