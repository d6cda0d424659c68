"""Worlds of objects, facts and actions, run by a rule engine for one robot or several."""
