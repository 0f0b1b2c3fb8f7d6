"""graphs.jsonl: predicted graphs, one image a line."""
