"""Questions about a network, answered by brackets: one end proven, the other witnessed."""
