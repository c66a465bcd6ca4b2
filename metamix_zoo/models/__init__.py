"""The ResNet-18."""
