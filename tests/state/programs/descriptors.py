import multiprocessing as mp


class Loss:
    @staticmethod
    def reduce(values):
        return sum(values)

    @classmethod
    def label(cls):
        return cls.__name__

    @property
    def margin(self):
        return 0

    def __call__(self, values):
        return self.label(), self.reduce(values) + self.margin


class Focal(Loss):
    pass


if __name__ == "__main__":
    Loss.reduce = staticmethod(max)
    Loss.label = classmethod(lambda cls: cls.__name__.lower())
    Focal.margin = property(lambda self: 0.5)
    with mp.Pool(1) as pool:
        print(pool.apply(Focal(), [[1, 2, 3]]), pool.apply(Loss(), [[4, 5]]))
