"""A thread that dies of an error of its own."""


def test_a_dying_thread_gets_a_note_with_types_and_no_values(run):
    outcome = run("""
        def batch(answers, position):
            return answers[position]
        threading.Thread(target=batch, args=({"se" + "cret": 1}, 0), name="batcher").start()
    """).said("KeyError", "thread 'batcher'", "no transfer", "answers: dict, position: int")
    assert "secret" not in outcome.err
