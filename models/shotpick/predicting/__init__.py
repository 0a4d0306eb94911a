"""Shotpick's own answer to a query, with the calibrated chance that it is right."""
