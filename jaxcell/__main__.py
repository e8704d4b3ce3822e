from jaxcell.cli import main

raise SystemExit(main())
