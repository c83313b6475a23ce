"""What runs the backbone for a method: the workbench, training, loading, devices and the cache."""
