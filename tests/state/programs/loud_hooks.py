import multiprocessing as mp

HOOKS = "getstate setstate reduce reduce_ex eq hash repr len iter bool getattr copy deepcopy".split()


class Loud:
    @property
    def costly(self):
        print("a property ran")


for name in HOOKS:
    setattr(Loud, f"__{name}__", lambda self, *arguments, name=name: print(name, "ran"))
LOUD = Loud()
LOUD.size = 1


def work():
    return LOUD.size


if __name__ == "__main__":
    LOUD.size, LOUD.other = 2, Loud()
    with mp.Pool(1) as pool:
        print(pool.apply(work))
