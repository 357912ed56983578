"""The commands that span several layers."""
