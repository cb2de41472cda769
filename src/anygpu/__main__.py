import sys

from anygpu.cli import main

sys.exit(main())
