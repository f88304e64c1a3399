import sys

from swarm.worker.command import main

if __name__ == "__main__":
    sys.exit(main())
