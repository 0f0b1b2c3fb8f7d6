"""The inputs of the three stages: masked graphs, and photos on a wider canvas."""
