"""The settings and registries of installed libraries."""

from __future__ import annotations

import sys
from contextlib import suppress

from spawnsafe.state.outside.setting import Setting, accessors, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_TORCH_DRAWS = "bernoulli multinomial normal rand rand_like randint randn randn_like randperm"
_NUMPY_DRAWS = "choice normal permutation rand randint randn random_sample shuffle uniform"

_entered: list[object] = []  # context managers that last as long as the worker


def _write_inference_mode(torch: Any, is_on: bool) -> None:
    _entered.append(mode := torch.inference_mode(is_on))
    mode.__enter__()


def _read_device(torch: Any) -> str | None:
    """Without `get_default_device`, which makes a tensor on it."""
    holder = torch._GLOBAL_DEVICE_CONTEXT  # in torch 2.0, the context itself
    context = getattr(holder, "device_context", holder)
    return str(context.device) if hasattr(context, "device") else None


class RankOnly:
    """Stands in for the parent's process group. It knows its rank and size, and raises on any other use."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = lambda: rank, lambda: size

    def __getattr__(self, name: str) -> NoReturn:
        from spawnsafe.report.errors import TransferError

        if name.startswith("__"):
            raise AttributeError(name)
        raise TransferError(
            "spawnsafe: a worker knows its parent's rank, but is no member of the process group."
            " Call torch.distributed's collectives in the parent."
        )


def _read_rank(dist: Any) -> tuple | None:
    is_member = dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size(), str(dist.get_backend())) if is_member else None


def _write_rank(dist: Any, value: tuple | None) -> None:
    c10d = dist.distributed_c10d
    if dist.is_initialized() and type(dist.group.WORLD) is not RankOnly:
        return  # the worker's import has joined a real one
    group = dist.group.WORLD = value and RankOnly(*value[:2])
    if value:
        c10d._world.pg_map[group] = value[2], None
        c10d._world.pg_group_ranks[group] = {rank: rank for rank in range(value[1])}


def _flatten(options: dict, prefix: str = "") -> dict:
    flat: dict = {}
    for key, value in options.items():
        flat |= _flatten(value, f"{prefix}{key}.") if type(value) is dict else {prefix + key: value}
    return flat


def _read_pandas(pandas: Any) -> dict:
    """From its table, as `get_option` warns of each option that is deprecated."""
    return _flatten(pandas._config.config._global_config)


def _write_pandas(pandas: Any, options: dict) -> None:
    for key, own in _read_pandas(pandas).items():
        if options.get(key, own) is not own and options[key] != own:
            pandas.set_option(key, options[key])


def _read_rc(matplotlib: Any) -> dict:
    defaults = dict.copy(matplotlib.rcParamsDefault)
    return {k: v for k, v in dict.items(matplotlib.rcParams) if k != "backend" and v != defaults.get(k)}


def _write_rc(matplotlib: Any, changed: dict) -> None:
    defaults = {key: dict.get(matplotlib.rcParamsDefault, key) for key in _read_rc(matplotlib)}
    dict.update(matplotlib.rcParams, defaults | changed)


def _read_backend(matplotlib: Any) -> str | None:
    """Asking in the usual way would choose one."""
    return backend if type(backend := dict.get(matplotlib.rcParams, "backend")) is str else None


def _has_other_value(flag: Any) -> bool:
    """A list may have been changed in place, and is then its own default."""
    return not flag.using_default_value or type(flag.value) is list


def _read_flags(flags: Any) -> list:
    known = flags.FLAGS
    changed = {name: known[name] for name in known if known[name].present or _has_other_value(known[name])}
    return [known.is_parsed(), {name: [flag.value, flag.present] for name, flag in changed.items()}]


def _write_flags(flags: Any, value: list) -> Callable[[], None]:
    waiting = dict(value[1])

    def set_defined() -> None:
        for name in [name for name in waiting if name in flags.FLAGS]:
            flag = flags.FLAGS[name]
            (flag.value, flag.present), flag.using_default_value = waiting.pop(name), False

    if value[0]:
        flags.FLAGS.mark_as_parsed()
    set_defined()
    return set_defined


def _read_django(django: Any) -> list | None:
    conf, apps = sys.modules.get("django.conf"), sys.modules.get("django.apps")
    if not (conf and conf.settings.configured):
        return None
    values = conf.settings._wrapped
    names = (name for name in dir(values) if name.isupper())
    return [bool(apps and apps.apps.ready), {name: getattr(values, name) for name in names}]


def _write_django(django: Any, value: list | None) -> None:
    from django.conf import settings

    if value is None:
        return
    with suppress(Exception):  # it loads the settings module, if there is one
        settings.INSTALLED_APPS  # noqa: B018
    if not settings.configured:
        settings.configure()
    vars(settings._wrapped).update(value[1])
    for name in value[1].keys() & vars(settings).keys():  # those that it has cached
        del vars(settings)[name]
    if value[0] and not (_read_django(django) or [False])[0]:
        django.setup()


def _read_yaml(yaml: Any) -> dict:
    """What has been registered on each loader or dumper itself."""
    classes = {name: each for name, each in vars(yaml).items() if name.endswith(("Loader", "Dumper"))}
    return {
        name: {k: v.copy() for k, v in vars(cls).items() if k.startswith("yaml_")}
        for name, cls in classes.items()
    }


def _write_yaml(yaml: Any, registered: dict) -> None:
    for name, tables in registered.items():
        for key, entries in tables.items():
            setattr(getattr(yaml, name), key, entries)


def _read_gin(gin: Any) -> dict:
    bindings = gin.config._CONFIG.items()
    return {(scope, name.replace("__mp_main__", "__main__")): dict(each) for (scope, name), each in bindings}


def _write_gin(gin: Any, bindings: dict) -> None:
    """The script's configurables are registered under the name that it has in a worker."""
    gin.config._CONFIG.clear()
    for (scope, name), each in bindings.items():
        own = name.replace("__main__", "__mp_main__")
        gin.config._CONFIG[scope, own if own in gin.config._REGISTRY else name] = dict(each)


def _write_autocast(torch: Any, value: list) -> None:
    torch.set_autocast_enabled("cpu", value[0])
    torch.set_autocast_dtype("cpu", value[1])


def _read_hooks(torch: Any) -> dict:
    """Those for all modules, with their options."""
    names = vars(torch.nn.modules.module)
    return {name: each for name, each in names.items() if name.startswith("_global_") and each}


def _read_colormaps(matplotlib: Any) -> dict:
    known = matplotlib.colormaps
    return {name: each for name, each in known._cmaps.items() if name not in known._builtin_cmaps}


def _read_numpy_seed(random: Any) -> str:
    """Some of its state, once it is seeded. That drops the sequence from which it was first seeded."""
    is_seeded = random.mtrand._rand._bit_generator._seed_seq is None
    return str(random.get_state()[1][0]) if is_seeded else ""


def _read_torch_seed(torch: Any) -> str:
    """Not the one that torch draws for itself, which has 53 bits or more."""
    return str(seed) if (seed := torch.initial_seed()) < 1 << 32 else ""


SETTINGS = [
    accessors("torch", "default dtype", "get_default_dtype", "set_default_dtype"),
    accessors("torch", "grad mode", "is_grad_enabled", "set_grad_enabled"),
    Setting(
        "torch",
        "inference mode",
        "inference_mode",
        lambda m: m.is_inference_mode_enabled(),
        _write_inference_mode,
    ),
    Setting(
        "torch",
        "deterministic algorithms",
        "use_deterministic_algorithms",
        lambda m: m.get_deterministic_debug_mode(),
        lambda m, v: m.set_deterministic_debug_mode(v),
    ),
    accessors("torch", "matmul precision", "get_float32_matmul_precision", "set_float32_matmul_precision"),
    accessors(
        "torch", "anomaly detection", "is_anomaly_enabled", "set_anomaly_enabled", changes_results=False
    ),
    Setting(
        "torch", "default device", "set_default_device", _read_device, lambda m, v: m.set_default_device(v)
    ),
    Setting(
        "torch",
        "print options",
        "set_printoptions",
        lambda m: dict(vars(m._tensor_str.PRINT_OPTS)),
        lambda m, v: vars(m._tensor_str.PRINT_OPTS).update(v),
        changes_results=False,
    ),
    Setting(
        "torch",
        "CPU autocast",
        "autocast",
        lambda m: [m.is_autocast_enabled("cpu"), m.get_autocast_dtype("cpu")],
        _write_autocast,
    ),
    Setting(
        "torch",
        "hooks for all modules",
        "register_module_forward_hook register_module_forward_pre_hook register_module_full_backward_hook",
        _read_hooks,
        lambda m, v: vars(m.nn.modules.module).update(v),
        only_adds=True,
        only_if_named=True,
    ),
    Setting(
        "torch", "seed", "manual_seed Generator", _read_torch_seed, None, read_by=_TORCH_DRAWS, only_adds=True
    ),
    accessors("torch", "threads", "get_num_threads", "set_num_threads", changes_results=False),
    accessors(
        "torch.multiprocessing",
        "sharing strategy",
        "get_sharing_strategy",
        "set_sharing_strategy",
        changes_results=False,
    ),
    Setting(
        "torch.distributed",
        "rank",
        "init_process_group",
        _read_rank,
        _write_rank,
        read_by="get_rank get_world_size is_initialized",
    ),
    Setting(
        "numpy",
        "error handling",
        "seterr errstate",
        lambda m: [m.geterr(), m.geterrcall()],
        lambda m, v: (m.seterr(**v[0]), m.seterrcall(v[1])),
    ),
    Setting(
        "numpy",
        "print options",
        "set_printoptions printoptions",
        lambda m: {name: each for name, each in m.get_printoptions().items() if name != "override_repr"},
        lambda m, v: m.set_printoptions(**v),
    ),
    Setting(
        "numpy.random",
        "seed",
        "seed default_rng RandomState",
        _read_numpy_seed,
        None,
        read_by=_NUMPY_DRAWS,
        only_adds=True,
    ),
    Setting(
        "scipy.special", "error handling", "seterr errstate", lambda m: m.geterr(), lambda m, v: m.seterr(**v)
    ),
    Setting(
        "sklearn",
        "configuration",
        "set_config config_context",
        lambda m: m.get_config(),
        lambda m, v: m.set_config(**v),
    ),
    Setting("pandas", "options", "set_option options", _read_pandas, _write_pandas),
    registry("xarray", "options", "set_options", lambda m: m.core.options.OPTIONS),
    Setting(
        "matplotlib",
        "colormaps",
        "register",
        _read_colormaps,
        lambda m, v: m.colormaps._cmaps.update(v),
        only_adds=True,
        only_if_named=True,
    ),
    Setting("matplotlib", "rcParams", "rc rcdefaults", _read_rc, _write_rc),
    Setting(
        "matplotlib",
        "backend",
        "use switch_backend",
        _read_backend,
        lambda m, v: v and m.use(v, force=False),
        changes_results=False,
    ),
    accessors("cv2", "threads", "getNumThreads", "setNumThreads", changes_results=False),
    registry("gymnasium", "environments", "register register_envs", lambda m: m.envs.registration.registry),
    registry(
        "omegaconf", "resolvers", "register_new_resolver", lambda m: m.basecontainer.BaseContainer._resolvers
    ),
    Setting(
        "gin",
        "bindings",
        "parse_config parse_config_file parse_config_files_and_bindings bind_parameter",
        _read_gin,
        _write_gin,
    ),
    Setting("yaml", "tags", "add_constructor add_representer", _read_yaml, _write_yaml),
    Setting("absl.flags", "flags", "FLAGS.__call__", _read_flags, _write_flags),
    Setting("django", "setup", "setup configure", _read_django, _write_django),
]
# The program's modules may not import until these are set up, so they are imported first.
NEEDED_FOR_IMPORTS = ("django",)
