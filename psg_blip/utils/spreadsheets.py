"""Users' text in the tables that a spreadsheet will open."""


def as_text(cell: str) -> str:
    """A spreadsheet would run text that begins like a formula. An apostrophe keeps it text."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
