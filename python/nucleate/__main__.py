"""`python -m nucleate` is the `nucleate` command."""

from nucleate.cli import main

if __name__ == "__main__":
    main()
