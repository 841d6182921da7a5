"""Programs that give the same result under plain fork and plain spawn.

In the templates `$n` is the piece's number. A piece defines `work_$n()` for the worker, and may define
`prepare_$n()` and `check_$n()`, which the parent calls before and after. Files go in the folder `scratch`.
"""

import random
from textwrap import dedent, indent

from .assembly import HOMES, ROUTES, Piece, assemble

IMPORTS = """\
import atexit, codecs, copyreg, csv, functools, logging, mimetypes, mmap, os, pathlib, queue, random
import shutil, signal, socket, sqlite3, tempfile, threading, weakref"""

# How to make one, and how to use `it`.
RESOURCES = {
    "database": ("sqlite3.connect(':memory:')", "it.execute('select $n').fetchone()"),
    "file": ("open(__file__, 'rb', buffering=0)", "it.seek(0), it.read(6)"),
    "descriptor": ("os.open(__file__, os.O_RDONLY)", "os.lseek(it, 0, 0), os.read(it, 6)"),
    "sockets": ("socket.socketpair()", "it[0].send(b'$n'), it[1].recv(9)"),
    "lock": ("threading.Lock()", "it.acquire(timeout=5), it.release()"),
    "memory map": ("mmap.mmap(-1, 16, access=mmap.ACCESS_COPY)", "it.seek(0) or 0, it.write(b'$n')"),
    "queue": ("queue.Queue()", "it.put($n), it.get(timeout=5)"),
    "temporary file": ("tempfile.TemporaryFile(buffering=0)", "it.write(b'$n')"),
}
LAZY = {
    "global": """
        held_$n = None
        def get_$n():
            global held_$n
            if held_$n is None:
                held_$n = $make
            return held_$n
    """,
    "dict": """
        held_$n = {}
        def get_$n():
            if 'main' not in held_$n:
                held_$n['main'] = $make
            return held_$n['main']
    """,
    "by pid": """
        held_$n = owner_$n = None
        def get_$n():
            global held_$n, owner_$n
            if owner_$n != os.getpid():
                held_$n, owner_$n = $make, os.getpid()
            return held_$n
    """,
    "class attribute": """
        class Client_$n:
            held = None
            @classmethod
            def get(cls):
                if cls.held is None:
                    cls.held = $make
                return cls.held
        def get_$n():
            return Client_$n.get()
    """,
    "instance with a flag": """
        class Client_$n:
            def __init__(self):
                self.is_open = False
            def get(self):
                if not self.is_open:
                    self.held = $make
                    self.is_open = True
                return self.held
        client_$n = Client_$n()
        def get_$n():
            return client_$n.get()
    """,
    "cached_property": """
        class Client_$n:
            @functools.cached_property
            def held(self):
                return $make
        client_$n = Client_$n()
        def get_$n():
            return client_$n.held
    """,
    "lru_cache": """
        @functools.lru_cache
        def get_$n():
            return $make
    """,
    "thread-local": """
        local_$n = threading.local()
        def get_$n():
            if not hasattr(local_$n, 'held'):
                local_$n.held = $make
            return local_$n.held
    """,
    "closure": """
        def lazily_$n():
            held = None
            def get():
                nonlocal held
                if held is None:
                    held = $make
                return held
            return get
        get_$n = lazily_$n()
    """,
    "at import": """
        held_$n = $make
        def get_$n():
            return held_$n
    """,
}

# Something done outside the program's modules, and how to see it.
EFFECTS = {
    "csv dialect": ("csv.register_dialect('d$n', delimiter=';')", "csv.get_dialect('d$n').delimiter"),
    "MIME type": ("mimetypes.add_type('text/x-$n', '.x$n')", "mimetypes.guess_type('a.x$n')"),
    "codec handler": (
        "codecs.register_error('e$n', codecs.replace_errors)",
        "'\\xe9'.encode('ascii', 'e$n')",
    ),
    "level name": ("logging.addLevelName(100 + $n, 'L$n')", "logging.getLevelName(100 + $n)"),
    "log handler": (
        "logging.getLogger('log$n').addHandler(logging.NullHandler())",
        "len(logging.getLogger('log$n').handlers)",
    ),
    "search path": ("sys.path.append('extra$n')", "'extra$n' in sys.path"),
    "signal": (
        "signal.signal(signal.SIGINT, signal.SIG_IGN)",
        "signal.getsignal(signal.SIGINT) == signal.SIG_IGN",
    ),
    "own list": ("steps_$n.append('step')", "steps_$n"),
}
ONCE = {
    "global": """
        done_$n = False
        def set_up_$n():
            global done_$n
            if not done_$n:
                $effect
                done_$n = True
    """,
    "early return": """
        done_$n = False
        def set_up_$n():
            global done_$n
            if done_$n:
                return
            done_$n = True
            $effect
    """,
    "class attribute": """
        class Setup_$n:
            needed = True
        def set_up_$n():
            if Setup_$n.needed:
                Setup_$n.needed = False
                $effect
    """,
    "function attribute": """
        def set_up_$n():
            if not getattr(set_up_$n, 'done', False):
                $effect
                set_up_$n.done = True
    """,
    "dict": """
        status_$n = {'ready': False}
        def set_up_$n():
            if not status_$n['ready']:
                $effect
                status_$n['ready'] = True
    """,
    "set of names": """
        done_$n = set()
        def set_up_$n(name='main'):
            if name not in done_$n:
                done_$n.add(name)
                $effect
    """,
    "lru_cache": """
        @functools.cache
        def set_up_$n():
            $effect
    """,
}

# Each removes the files listed in `owned_$n` when its process ends.
CLEANERS = {
    "atexit": "atexit.register(clean_$n)",
    "atexit with the list": "atexit.register(clean_$n, owned_$n)",
    "finalize": "class Owner_$n: pass\nowner_$n = Owner_$n()\nweakref.finalize(owner_$n, clean_$n, owned_$n)",
    "__del__": "class Owner_$n:\n    def __del__(self, clean=clean_$n): clean()\nowner_$n = Owner_$n()",
}
CLEANED = """
    owned_$n = []
    def clean_$n(paths=owned_$n, remove=os.remove):
        while paths:
            remove(paths.pop())
    def prepare_$n():
        pathlib.Path('scratch/owned$n').touch()
        owned_$n.append('scratch/owned$n')
    def work_$n():
        return os.path.exists('scratch/owned$n')
    check_$n = work_$n
"""

OTHERS = {
    "folder made at import": """
        folder_$n = tempfile.TemporaryDirectory(dir='scratch')
        def work_$n():
            return os.path.isdir(folder_$n.name)
        check_$n = work_$n
    """,
    "folder removed at exit": """
        folder_$n = tempfile.mkdtemp(dir='scratch')
        atexit.register(lambda: shutil.rmtree(folder_$n))
        def work_$n():
            return os.path.isdir(folder_$n)
        check_$n = work_$n
    """,
    "reset after a fork": """
        seen_$n = []
        os.register_at_fork(after_in_child=seen_$n.clear)
        def prepare_$n():
            seen_$n.append('parent')
        def work_$n():
            return seen_$n
    """,
    "thread pool renewed after a fork": """
        def renew_$n():
            global threads_$n
            threads_$n = concurrent.futures.ThreadPoolExecutor(1)
        renew_$n()
        os.register_at_fork(after_in_child=renew_$n)
        def work_$n():
            return threads_$n.submit(abs, -$n).result(5)
        prepare_$n = work_$n
    """,
    "pickling hooks": """
        class Loud_$n:
            def __getstate__(self):
                print('a hook ran')
            def __eq__(self, other):
                print('a comparison ran')
        loud_$n = Loud_$n()
        def prepare_$n():
            loud_$n.note = 1
        def work_$n():
            return type(loud_$n).__name__
    """,
    "registered by a decorator": """
        registry_$n = []
        def register_$n(function):
            registry_$n.append(function)
            return function
        @register_$n
        def plugin_$n(): pass
        def work_$n():
            return [each is plugin_$n for each in registry_$n]
    """,
    "registered by subclassing": """
        class Base_$n:
            kinds = {}
            def __init_subclass__(cls):
                cls.number = len(cls.kinds)
                cls.kinds[cls.__name__] = cls
        class Kind_$n(Base_$n): pass
        def work_$n():
            return Kind_$n.number, [each is Kind_$n for each in Base_$n.kinds.values()]
    """,
    "keyed by id": """
        keys_$n = [object(), support.Options(1)]
        table_$n = {id(each): at for at, each in enumerate(keys_$n)}
        def work_$n():
            return [table_$n.get(id(each)) for each in keys_$n]
    """,
    "seeded generator": """
        dice_$n = random.Random($n)
        def work_$n():
            return dice_$n.random()
    """,
    "generator seeded by the worker": """
        dice_$n = {'dice': random.Random()}
        def work_$n():
            dice_$n['dice'].seed($n)
            return dice_$n['dice'].random()
        prepare_$n = work_$n
    """,
    "thread started on demand": """
        thread_$n = None
        def work_$n():
            global thread_$n
            if thread_$n is None or not thread_$n.is_alive():
                thread_$n = threading.Thread(target=threading.Event().wait, daemon=True)
                thread_$n.start()
            return thread_$n.is_alive()
        prepare_$n = work_$n
    """,
    "memo": """
        memo_$n = {}
        def work_$n(key=3):
            if key not in memo_$n:
                memo_$n[key] = key * key
            return memo_$n[key]
        def prepare_$n():
            work_$n(2)
    """,
    "two names": """
        first_$n = second_$n = []
        def work_$n():
            first_$n.clear()
            first_$n.append($n)
            return second_$n, first_$n is second_$n
        prepare_$n = work_$n
    """,
}

# Left in a global under the main guard, where no worker looks.
JUNK = [
    "(line for line in 'ab'); next(junk_$n)",
    "threading.Thread(target=threading.Event().wait, daemon=True); junk_$n.start()",
    "threading.Lock(); junk_$n.acquire()",
    "open('scratch/junk$n', 'w'); junk_$n.write('unflushed')",
    "open(__file__); junk_$n.close()",
    "sqlite3.connect('scratch/junk$n.db')",
    "sys._getframe()",
    "mp.Pipe()",
    "mp.Value('i')",
    "memoryview(bytearray(9))",
    "functools.reduce(lambda inner, _: [inner], range(5000), [])",
    "weakref.proxy(support.Options(1))",
    "tempfile.NamedTemporaryFile(dir='scratch')",
    "type('Unnamed', (), {'__getattr__': lambda self, name: print('touched')})()",
]


def lazy_resource(dice):
    how, what = dice.choice(list(LAZY)), dice.choice(list(RESOURCES))
    make, use = RESOURCES[what]
    work = f"def work_$n():\n    it = get_$n()\n    return {use}\nprepare_$n = check_$n = work_$n"
    return f"lazy {what}, {how}", dedent(LAZY[how]).replace("$make", make) + work


def run_once(dice):
    how, what = dice.choice(list(ONCE)), dice.choice(list(EFFECTS))
    effect, look = EFFECTS[what]
    body = indent(f"set_up_$n()\nreturn {look}", "    ")
    work = f"steps_$n = []\ndef work_$n():\n{body}\nprepare_$n = work_$n"
    return f"{what} once, {how}", dedent(ONCE[how]).replace("$effect", effect) + work


def cleaner(dice):
    how = dice.choice(list(CLEANERS))
    return f"cleaned by {how}", dedent(CLEANED) + CLEANERS[how]


def other(dice):
    what = dice.choice(list(OTHERS))
    return what, dedent(OTHERS[what])


def make_piece(number, dice, homes):
    if dice.random() < 0.15:
        junk = f"junk_$n = {dice.choice(JUNK)}".replace("$n", str(number))
        return Piece(f"{number} [{junk}]", "script", "", junk, "None", under_guard=True)
    label, source = dice.choice([lazy_resource, lazy_resource, run_once, cleaner, other, other])(dice)
    home = dice.choice(homes)
    prepare, work, check = (
        f"{HOMES[home][1]}{name}_{number}()" if f"{name}_$n" in source else ""
        for name in ("prepare", "work", "check")
    )
    return Piece(f"{number} [{home}, {label}]", home, source.replace("$n", str(number)), prepare, work, check)


def choose(seed, count=30):
    """The pieces, the route, and the imports that they need."""
    dice = random.Random(seed)
    route = list(ROUTES)[seed % len(ROUTES)]
    # Under plain spawn cloudpickle refuses a function of the script's that names a resource.
    homes = [home for home in HOMES if (home, route) != ("script", "cloudpickle")]
    return [make_piece(number, dice, homes) for number in range(count)], route, IMPORTS


def compose(seed):
    """The sources by file name."""
    return assemble(*choose(seed))
