"""Comparing every installed file with its original."""
