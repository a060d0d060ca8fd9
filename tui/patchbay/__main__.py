from patchbay._process import run_and_exit

run_and_exit()
