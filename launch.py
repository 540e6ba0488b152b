"""`python launch.py ARGS` is `preflab ARGS`."""

from app.cli.main import main

if __name__ == "__main__":
    main()
