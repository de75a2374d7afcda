"""An int8 network computed in strips of rows, so that a microcontroller never holds its widest maps."""
