"""Keeps a `multiprocessing.Pool` from waiting for ever on a task that was lost.

The pool's task thread calls `Supervisor.put`, its result thread `Supervisor.get`, and its worker thread
`Supervisor.maintain`. Each worker runs `worker.work`, which records its progress in a `WorkerStatus`.
"""
