"""From other formats to an annotation file."""
