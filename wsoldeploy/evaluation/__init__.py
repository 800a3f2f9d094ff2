"""Metrics and threshold estimation."""
