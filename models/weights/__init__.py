"""Where a net's weights come from: a published checkpoint, a file, or a seed."""
