"""The Method interface, the methods, and the machinery that they share."""
