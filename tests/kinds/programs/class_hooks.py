"""Sends local classes whose metaclass and base class run code when they are defined."""

import enum
import multiprocessing as mp
import typing

MODELS = []


class Named(type):
    def __new__(meta, name, bases, body, **options):
        return super().__new__(meta, name, bases, {**body, "label": body["name"].upper()}, **options)


class Model(metaclass=Named):
    name = "base"

    def __init_subclass__(cls, size):
        MODELS.append((cls.name, size))


def main():
    class Small(Model, size=1):
        name = "small"

    class Point(typing.NamedTuple):
        x: int = 4

    class Planet(enum.Enum):
        EARTH = 6, 1

        def __init__(self, mass, moons):
            self.moons = moons

    mp.Process(target=lambda: print(MODELS, Small.label, Point().x, Planet.EARTH.moons)).start()


if __name__ == "__main__":
    main()
