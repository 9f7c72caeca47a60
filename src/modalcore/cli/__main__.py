from modalcore.cli import main

raise SystemExit(main())
