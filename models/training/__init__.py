"""Train or fine-tune a Keras model on photos."""
