"""`python -m shardwright`."""

from shardwright.cli import run

if __name__ == "__main__":
    run()
