"""What a child has written survives its death at any point."""

import io
import random

import numpy as np

from pytest_tvmir.process.fork import Mailbox


def test_cut_anywhere_it_gives_the_last_whole_values():
    file, generator = io.BytesIO(), random.Random(0)
    mailbox, states = Mailbox(file), {0: {}}
    for _ in range(12):
        topic = generator.choice("abc")
        value = generator.choice([None, "é" * 40, generator.randbytes(300), [generator.random()]])
        mailbox.write(topic, value)
        states[file.tell()] = {**states[max(states)], topic: value}
    for size in range(max(states) + 1):
        expected = states[max(end for end in states if end <= size)]
        assert Mailbox(io.BytesIO(file.getvalue()[:size])).read() == expected


def test_replaced_values_do_not_pile_up():
    file = io.BytesIO()
    mailbox = Mailbox(file)
    mailbox.write("first", "stays")
    for number in range(40):
        mailbox.write("large", np.full(2**20, number))
        assert len(file.getbuffer()) < 50 * 2**20
    values = mailbox.read()
    assert values["first"] == "stays"
    assert np.array_equal(values["large"], np.full(2**20, 39))
