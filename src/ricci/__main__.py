"""`python -m ricci` is the command line."""

from ricci.cli import main

if __name__ == "__main__":
    main()
