"""What upper-layer protocols put in the private data of CM and MPA messages."""
