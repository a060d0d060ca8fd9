"""Carries a patch to another build, and lets the operator change or remove their own."""
