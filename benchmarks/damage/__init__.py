"""How often the check refuses damaged files, and good ones."""
