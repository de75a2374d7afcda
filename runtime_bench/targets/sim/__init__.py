"""An ARM board on this machine: qemu runs and counts the runtimes' ARM builds, and a model times that."""
