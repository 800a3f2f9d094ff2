"""Serve the demo. The arguments are the options of `wsoldeploy demo`."""

import sys

from wsoldeploy.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "demo")
    main()
