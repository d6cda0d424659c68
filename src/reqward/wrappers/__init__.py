"""Gymnasium wrappers that put a task on an environment.

From the inside out they are: the user's own (`given`), the start set (`starts`), the reward and the
episode's rules (`single` or `vector`), noise and delay (`randomize`), the controller's memory
(`memory`), and the machine's state (`product`). `shape` and `factory` put them together.
"""
