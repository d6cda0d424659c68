"""The five planning environments of irl-gym (Beard, Butts and Gu), and their one interface."""
