"""When something else goes wrong, the user's own error still shows, and nothing is left over."""

import os
import signal

import pytest


@pytest.mark.posix
@pytest.mark.parametrize("flags", [(), ("--fix",)])
def test_no_descriptors_left(run, flags):
    run("no_descriptors.py", *flags).printed("['fine']", "cannot pickle '_thread.lock' object")


def test_no_standard_error(run):
    run(
        """
        sys.stderr = None
        if __name__ == "__main__":
            with mp.Pool(1) as pool:
                print(pool.map(lambda n: n, [1]))
            (queue := mp.Queue()).put(threading.Lock())
            queue.put("next")
            print(queue.get())
        """,
        "--fix",
    ).printed("[1]", "next")


@pytest.mark.posix
@pytest.mark.parametrize("flags", [(), ("--fix", "--fast")])
@pytest.mark.parametrize("delay", [0, 0.03, 0.1, 0.6])
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_signal_at_any_point(run, flags, delay, stop):
    script = run.write(f"""
        import signal
        if __name__ == "__main__":
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
            threading.Timer({delay}, os.killpg, (0, {getattr(signal, stop, 0):d})).start()
            with mp.get_context("spawn").Pool(2) as pool:
                pool.map(time.sleep, [60, 60])
    """)
    outcome = run.python("-m", "spawnsafe", "run", *flags, script, start_new_session=True, timeout=40)
    assert outcome.code != 0 and (stop == "SIGKILL" or "KeyboardInterrupt" in outcome.err)
    assert set(os.listdir(run.folder)) <= {"program.py", "__pycache__"}
