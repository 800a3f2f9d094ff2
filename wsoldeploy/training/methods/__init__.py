"""Localization methods, a file each."""
