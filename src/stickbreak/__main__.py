from stickbreak.command.main import main

raise SystemExit(main())
