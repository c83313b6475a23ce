"""A classifier that lasts, and its folder."""
