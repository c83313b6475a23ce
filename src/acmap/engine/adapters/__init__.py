"""Adapters, as values and as peft tuners."""
