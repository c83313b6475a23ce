"""From files as people keep them to images by class."""
