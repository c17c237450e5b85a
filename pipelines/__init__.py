"""The Beam jobs: plan, write, shuffle and commit."""
