"""The learning node and the executive node of the cx_rl_interfaces protocol."""
