"""Episodic and retrieval evaluators."""
