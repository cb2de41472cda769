"""Exporting a model to a folder that a web page loads."""
