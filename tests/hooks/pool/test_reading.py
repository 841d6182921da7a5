"""The reader of a pool's results gives what `recv_bytes` would."""

import multiprocessing
import random
import threading

import pytest

from spawnsafe.hooks.pool.reading import Reader


def test_messages_of_any_size_arrive_whole_and_in_order():
    draw = random.Random(1)
    messages = [draw.randbytes(draw.choice([0, 1, 3, 40, 5000, 65_532, 65_536, 300_000])) for _ in range(200)]
    near, far = multiprocessing.Pipe(duplex=False)

    def send():
        with far:
            for message in messages:
                far.send_bytes(message)

    threading.Thread(target=send, daemon=True).start()
    with near:
        reader = Reader(near)
        assert [reader.next_message() for _ in messages] == messages
        with pytest.raises(EOFError):
            reader.next_message()


@pytest.mark.posix
def test_the_long_header_of_a_huge_message_is_understood():
    near, far = multiprocessing.Pipe(duplex=False)
    with near, far:
        far._send(b"\xff" * 4 + (3).to_bytes(8, "big") + b"abc")
        assert Reader(near).next_message() == b"abc"
