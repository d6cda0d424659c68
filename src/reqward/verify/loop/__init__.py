"""The closed loop of a network and a plant."""
