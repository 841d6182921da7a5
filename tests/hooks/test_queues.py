"""An item that plain Python would drop from a queue."""

import os
import sys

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
        threading.Event().wait(3.5)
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


def test_a_lost_item_frees_its_place(run):
    run("""
        queue = mp.Queue(1)
        for number in range(3):
            queue.put(threading.Lock()); queue.put(number)
            print(queue.full(), queue.get(), queue.full(), queue.empty())
    """).printed(*(f"True {number} False True" for number in range(3))).said("is lost")


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot count a queue's items")
def test_lost_items_are_not_counted_and_need_no_reader(run):
    run("""
        def produce(queue):
            for _ in range(300):
                queue.put(threading.Lock())
        if __name__ == "__main__":
            queue = mp.JoinableQueue(2)
            (producer := mp.Process(target=produce, args=(queue,))).start()
            producer.join(); queue.join()
            print(queue.qsize(), queue.empty(), queue.full())
    """).printed("0 True False").said("is lost")


def test_an_endless_wait_raises_once_the_producer_has_gone(run):
    run("""
        def produce(queue):
            queue.put([threading.Lock()]); queue.put("later")
        if __name__ == "__main__":
            mp.Process(target=produce, args=(queue := mp.Queue(),)).start()
            assert queue.get() == "later"
            queue.get()
    """).stopped("item[0]", "TypeError")


@pytest.mark.parametrize(
    "start",
    [
        "mp.Process(target=produce, args=(queue,)).start(); consume(queue)",
        "mp.Process(target=consume, args=(queue,)).start(); produce(queue)",
        "threading.Thread(target=produce, args=(queue,), daemon=True).start(); consume(queue)",
        pytest.param(
            "consume(queue) if os.fork() else (produce(queue), time.sleep(0.2), os._exit(0))",
            marks=pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
        ),
    ],
    ids=["child", "parent", "thread", "bare fork"],
)
def test_a_consumer_waits_for_a_live_producer(run, start):
    run(f"""
        import os, time
        def produce(queue):
            queue.put(threading.Lock()); queue.put("soon")
            time.sleep(3.5)
            queue.put("late")
        def consume(queue):
            print(queue.get(), queue.get())
        if __name__ == "__main__":
            queue = mp.Queue()
            {start}
    """).printed("soon late").said("is lost")


@pytest.mark.needs("torch")
def test_a_loader_keeps_its_timeout_and_explains_its_workers_error(run):
    run("loader_errors.py").printed("OSError", "RuntimeError").said("a queue item cannot be sent")
