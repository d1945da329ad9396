"""Answers drawn from many frames."""
