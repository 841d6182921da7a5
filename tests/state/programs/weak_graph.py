import multiprocessing as mp
import weakref

BY_NAME = weakref.WeakValueDictionary()


class Node:
    def __init__(self, name, parent=None):
        self.name, self.parent, self.children = name, parent, set()
        BY_NAME[name] = self
        if parent:
            parent.children.add(self)

    def __hash__(self):
        return hash(self.name)


ROOT = Node("entity")


def work():
    nodes = [BY_NAME["dog"]]
    while (parent := nodes[-1].parent) and nodes[-1] in parent.children:
        nodes.append(parent)
    print([node.name for node in nodes], nodes[-1] is ROOT)


if __name__ == "__main__":
    Node("dog", Node("animal", ROOT))
    mp.Process(target=work).start()
