"""Changes a network directly, and as little as it can, until it is proven."""
