"""Widgets that draw spans line by line, so that no text is ever read as markup."""
