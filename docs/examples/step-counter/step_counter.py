"""Counts events by name, in this process."""

import collections
import functools

totals = collections.Counter()


def count(event, times=1):
    totals[event] += times


def counted(function):
    @functools.wraps(function)
    def counting(*args, **kwargs):
        count(function.__name__)
        return function(*args, **kwargs)

    return counting
