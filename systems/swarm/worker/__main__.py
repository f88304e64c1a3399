import sys

from swarm.cli.worker import main

if __name__ == "__main__":
    sys.exit(main())
