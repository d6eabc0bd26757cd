"""`python -m torchcaps` is the `torchcaps` command."""

from torchcaps.cli import main

if __name__ == "__main__":
    main(prog_name="torchcaps")
