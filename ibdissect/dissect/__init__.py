"""Applies the layer declarations to whole batches."""
