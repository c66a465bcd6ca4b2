"""Sharing a model: the Hub, its card, ONNX and the zoo's own index."""
