"""Damage valid inputs at random, and see that shardwright gives a result or a message, and never anything else.

A *target* (`targets`) is a few valid files, which `seeds` writes, and some actions on them. A *case* is a copy of those
files with one of them changed (`mutations`), and one action. Each case runs in a child of a process that has loaded all
the libraries, under caps on time and memory (`cases`). A *finding* is the first case with some kind of fault.
"""
