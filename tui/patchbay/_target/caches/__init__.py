"""Keeps what vLLM has cached in step with the code on disk."""
