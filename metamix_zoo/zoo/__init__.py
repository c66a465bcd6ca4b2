"""The checkpoint format and the index of trained models."""
