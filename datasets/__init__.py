"""Datasets: the catalogue, downloads, reading, transforms and B/Inc splits."""
