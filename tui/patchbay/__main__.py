from patchbay import main

raise SystemExit(main())
