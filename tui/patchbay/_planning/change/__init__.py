"""Works out what to write to put patches on or take them off."""
