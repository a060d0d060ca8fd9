"""Works out what to write to apply or revert patches."""
