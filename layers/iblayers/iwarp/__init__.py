"""iWARP: MPA, DDP and RDMAP over TCP, and the port mapper."""
