"""Eight threads fail to send at once. Prints the errors that name another thread's item."""

import multiprocessing as mp
import sys
import threading

sys.setswitchinterval(1e-5)
wrong = []


def fail(name):
    end = mp.Pipe()[0]
    for _ in range(100):
        try:
            end.send({name: threading.Lock()})
        except TypeError as error:
            if str(error).count("item['t") != 1 or f"item['{name}']" not in str(error):
                wrong.append(error)


threads = [threading.Thread(target=fail, args=(f"t{n}",)) for n in range(8)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(wrong)
