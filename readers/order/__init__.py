"""Which records a worker reads at each step: a pure function of the dataset, the Reader's arguments and the step.

In reading order:

    selection   the records that a split or a slice means
    mix         the selections of one or several datasets, under one schema
    deals       from which pool each position draws, for `indices`, `balance` and mixes
    steps       `Order`, the one interface, and evaluation's order
    runs        training's order of a selection: runs, lanes and windows
    draws       the same for a deal
    turns       whose turn it is, among datasets or buckets whose shares change
    schedule    the order of a mix from its first change of weights on
    buckets     the records of each padded size
    windows     the frames of a window, which is drawn by one of its records
    series      the neighbours beyond which no window reaches
    plan        the sizes of runs and windows, and each worker's `Order`
    origins     where a step's records come from
    columns     a number for each record, kept in the cache
    changes     the check that the selected records are still the dataset's

Nothing here imports TensorFlow. Arithmetic that a graph needs too is written for integers, arrays and tensors alike.
"""
