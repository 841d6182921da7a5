"""Loggers' levels, handlers and filters."""

from ..tools import script

TOP = "import logging, logging.config\nlog = logging.getLogger('shop.orders')"
TO_STDOUT = "logging.basicConfig(stream=sys.stdout, level='INFO', format='%(name)s: %(message)s')"


def logging_in_a_worker(guard, call, top=TOP):
    return script(top, guard, call, "in_pool()")


def test_the_root_loggers_handler_and_format(run, afresh):
    source = logging_in_a_worker(TO_STDOUT, "log.info('paid')")
    run(source, "--fix", method=afresh).printed("shop.orders: paid")


def test_a_named_loggers_level(run):
    guard = f"{TO_STDOUT}\nlogging.getLogger('shop').setLevel('ERROR')"
    source = logging_in_a_worker(guard, "log.warning('late'), log.error('lost')")
    run(source, "--fix").printed("shop.orders: lost")


def test_a_filter(run):
    guard = f"{TO_STDOUT}\nlog.addFilter(lambda record: 'card' not in record.msg)"
    source = logging_in_a_worker(guard, "log.info('card 1234'), log.info('paid')")
    run(source, "--fix").printed("shop.orders: paid")


def test_dict_config(run):
    guard = """
        handler = {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"}
        shop = {"handlers": ["out"], "level": "DEBUG"}
        logging.config.dictConfig({"version": 1, "handlers": {"out": handler}, "loggers": {"shop": shop}})
    """
    run(logging_in_a_worker(guard, "log.debug('paid')"), "--fix").printed("paid")


def test_a_handler_added_at_import_is_not_doubled(run):
    source = logging_in_a_worker("pass", "log.info('paid')", f"{TOP}\n{TO_STDOUT}")
    run(source, "--fix").printed("shop.orders: paid").quietly()


def test_a_queue_handler_reaches_the_parent(run):
    guard = "queue = mp.Queue(); log.addHandler(logging.handlers.QueueHandler(queue))"
    source = script(TOP, guard, "log.error('lost')", "in_pool(); print(queue.get(timeout=20).msg)")
    run(source, "--fix").printed("lost")


def test_explain_mode_warns_of_a_set_up_that_the_worker_lacks(run):
    outcome = run(logging_in_a_worker(TO_STDOUT, "log.info('paid')"))
    outcome.printed().said("spawnsafe:", "logging", run.place_of("basicConfig"))
