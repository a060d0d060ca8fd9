"""Carries a patch to another build."""
