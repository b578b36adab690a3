"""Bridges to Gymnasium and python-control."""
