"""Imports TFLite files."""
