from multiprocessing.managers import BaseManager

WEIGHTS = {"bias": 0.0}


class Server:
    def step(self, gradient):
        WEIGHTS["bias"] -= gradient
        return WEIGHTS["bias"]


class Manager(BaseManager):
    pass


Manager.register("Server", Server)
if __name__ == "__main__":
    WEIGHTS["bias"] = 10.0
    with Manager() as manager:
        server = manager.Server()
        print(server.step(1.0), server.step(2.0), WEIGHTS["bias"])
