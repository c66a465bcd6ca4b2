"""timm's networks, as they are trained, scored and handed to users."""
