"""Adding classes to a trained model."""
