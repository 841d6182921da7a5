"""For programs that wait on a call which should fail. `run` puts it beside each program file."""

import time
import traceback


def outcome(call, *texts):
    """Prints the call's result or its error's type, and whether that error lacks a text or came late."""
    began = time.monotonic()
    try:
        print(call())
    except Exception as error:
        text = "".join(traceback.format_exception(error))
        missing = [each for each in texts if each not in text]
        is_late = time.monotonic() - began > 20
        print(type(error).__name__, *missing, *[text] * bool(missing), *["late"] * is_late)
