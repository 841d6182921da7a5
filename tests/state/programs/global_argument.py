import multiprocessing as mp


class Job:
    def __init__(self):
        self.log = []


JOB, MISSING = Job(), object()


def work(job, log, append, marker):
    append("worker")
    print(job is JOB, log is JOB.log, marker is MISSING, JOB.log)


if __name__ == "__main__":
    JOB.log.append("parent")
    mp.Process(target=work, args=(JOB, JOB.log, JOB.log.append, MISSING)).start()
