import sys

from blasify.commands import main

sys.exit(main())
