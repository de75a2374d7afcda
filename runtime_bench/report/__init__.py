"""A comparison, in one module for each reader. Names come from users, and stay text in all of them."""
