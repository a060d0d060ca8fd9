"""The base classes of pages, and one module for each feature: its actions, page and flow."""
