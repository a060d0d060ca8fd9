"""One module for each group of commands, imported only when one of its `run_NAME` functions is to run."""
