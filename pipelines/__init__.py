"""The Beam jobs: plan, write, shuffle and commit; and the choice of a runner."""
