"""Adapters that make ttweave a backend of a framework."""
