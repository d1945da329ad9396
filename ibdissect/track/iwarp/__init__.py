"""From TCP segments to MPA messages."""
