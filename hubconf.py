"""torch.hub entry points: one for each trained model in the zoo, with and without its tag."""

from metamix_zoo.zoo.loading import hub_entry_points as _hub_entry_points

dependencies = ["torch", "numpy", "safetensors", "timm"]

globals().update(_hub_entry_points())
