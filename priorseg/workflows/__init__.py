"""The commands that span several layers: convert, info and quickstart."""
