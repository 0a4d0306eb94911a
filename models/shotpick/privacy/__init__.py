"""Masks what comes from logs and traffic: every word that is not known to be harmless."""
