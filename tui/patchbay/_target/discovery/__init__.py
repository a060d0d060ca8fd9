"""Finding installs, and the processes that serve from them."""
