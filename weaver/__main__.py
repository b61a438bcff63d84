"""`python -m weaver`, which is also how torchrun starts the command."""

import sys

from weaver.cli import main

sys.exit(main())
