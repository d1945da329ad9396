"""The management classes, and RMPP, which carries their long messages."""
