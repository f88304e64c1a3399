import sys

from swarm.demo.show import main

sys.exit(main())
