"""Records and plumbing that every stage shares. Nothing here imports TensorFlow."""
