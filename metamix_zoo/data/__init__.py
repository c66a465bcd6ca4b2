"""Data sets as uint8 tensors, and their split into tasks."""
