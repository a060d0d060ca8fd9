"""Works out which patches are on the disk, and the state of each."""
