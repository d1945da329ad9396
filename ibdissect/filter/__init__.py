"""Wireshark's display filters."""

from ibdissect.filter.compiler import Filter, compile_filter

__all__ = ["Filter", "compile_filter"]
