"""What a network is: its graph of layers, and the specs that it is lowered to."""
