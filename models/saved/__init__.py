"""A user's own model, saved or in memory."""
