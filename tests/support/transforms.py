"""Read through transforms, and follow the answers to their questions."""

import pytest

import shardwright as sw


def read(*transforms, count=8, **options):
    """The first training batch of the dataset "out". test_backend.py holds `dataset()` to the same."""
    return next(sw.Reader("out", batch_size=count, training=True, transforms=transforms, **options).numpy())


def answers_in(error):
    """By its meaning, each answer that has no blank to fill: the Reader's options, or the transform that it spells."""
    found = {}
    for answer in error.questions[0].answers:
        assert answer.how() in str(error)
        if answer.source is None:
            found[answer.meaning] = dict(answer.options)
            continue
        try:
            code = answer.source.python.removesuffix(" as the first transform")
            found[answer.meaning] = eval(code, dict(vars(sw.transforms)))
        except NameError:
            continue
    return found


def answers(*transforms, split=None, **options):
    """The answers to what is asked as a Reader is built."""
    with pytest.raises(sw.AmbiguityError) as caught:
        sw.Reader("out", split, batch_size=1, training=True, transforms=transforms, **options)
    return answers_in(caught.value)
