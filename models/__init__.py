"""Classic CNNs in Keras, their published weights, and their way to a Graph."""
