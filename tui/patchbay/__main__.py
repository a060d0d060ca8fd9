import sys

from patchbay import main

sys.exit(main())
