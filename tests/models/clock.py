"""An adapter whose clock only the model moves."""

from planted import Ticking


def setup():
    pass


def clock():
    return Ticking.now
