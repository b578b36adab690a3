"""Logged data: runs on one clock, and what is wrong with them."""
