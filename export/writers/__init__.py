"""From a Graph to the bytes of a file."""
