"""Looks into finished methods: inference time, the landscape and prototype drift."""
