import sys

from asfosda.cli import main

sys.exit(main())
