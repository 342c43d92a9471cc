import sys

from gpuzarr.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
