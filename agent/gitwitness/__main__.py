import sys

from gitwitness.cli.main import main

sys.exit(main())
