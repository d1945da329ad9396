"""Files and pipes in, batches of packets out; and the way back."""
