"""An item that plain Python would drop from a queue."""

import pytest


def test_a_lost_item_is_reported_and_passed_over(run, method):
    run("lost_item.py", method=method).printed("1", "3", "Empty", "Empty").said("is lost", "item['bad']")


def test_an_endless_wait_for_a_lost_item_raises(run):
    run("\n(queue := mp.Queue()).put([threading.Lock()])\nqueue.get()").stopped("queue.get()", "TypeError")


def test_a_listener_outlives_a_lost_record(run):
    run("""
        import logging.handlers
        listener = logging.handlers.QueueListener(queue := mp.Queue(), logging.StreamHandler(sys.stdout))
        listener.start()
        logging.root.addHandler(logging.handlers.QueueHandler(queue))
        logging.error("first")
        logging.error("lost", extra={"lock": threading.Lock()})
        logging.error("last")
        listener.stop()
    """).printed("first", "last").said("item.lock")


def test_a_lost_item_is_reported_even_at_exit(run):
    run("\nmp.Queue().put([threading.Lock()])").said("item[0]", "It was put at program.py:2")


def test_a_queues_own_error_handler_keeps_working(run):
    run("""
        from multiprocessing.queues import Queue
        class Careful(Queue):
            def _on_queue_feeder_error(self, error, item):
                print(type(item).__name__, "item[0]" in str(error))
        queue = Careful(ctx=mp.get_context())
        queue.put([threading.Lock()]); queue.put("next")
        print(queue.get())
    """).printed("list True", "next")


@pytest.mark.needs("torch")
def test_a_batch_that_cannot_be_sent_raises_in_the_training_loop(run):
    run("""
        from torch.utils.data import DataLoader
        def collate(rows):
            return {"rows": (row for row in rows)}
        if __name__ == "__main__":
            list(DataLoader(range(4), num_workers=1, collate_fn=collate))
    """).stopped("item[1]['rows']", 'program.py", line 6')
