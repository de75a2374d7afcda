"""Many builds, the papers' claims, and the report."""
