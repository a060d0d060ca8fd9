"""What vLLM has built from its code, and how that is kept from outliving the code."""
