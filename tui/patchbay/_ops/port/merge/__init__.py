"""Pure: merges what a patch changed in one build into another build."""
