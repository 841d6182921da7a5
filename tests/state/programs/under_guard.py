import multiprocessing as mp

import spawnsafe

if __name__ == "__main__":
    import json

    class Point:
        def text(self):
            return json.dumps(ORIGIN)

    def make():
        return Point(), Point().text()

    ORIGIN = [0]
    print(spawnsafe.check(make).findings[0].kind)
    with mp.Pool(1) as pool:
        point, text = pool.apply(make)
    print(type(point) is Point, text)
