"""Sets up gymnasium, OmegaConf, gin, PyYAML, absl, Django and loguru."""

from pathlib import Path

import django
import gin
import gymnasium
import yaml
from absl import flags
from django.apps import apps
from django.conf import settings
from loguru import logger
from observing import save_what_a_worker_sees
from omegaconf import OmegaConf

flags.DEFINE_integer("epochs", 1, "How many passes to make.")


class Corridor(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length):
        self.length = length


@gin.configurable
def crop(size=1):
    return size


def logged():
    logger.info("step")
    return Path("loguru.txt").read_text().splitlines()


def readers():
    return {
        "gymnasium: environments": lambda: gymnasium.make("Corridor-v0").unwrapped.length,
        "omegaconf: resolvers": lambda: OmegaConf.create({"size": "${double:4}"}).size,
        "gin: bindings": crop,
        "yaml: tags": lambda: yaml.safe_load("!upper abc"),
        "absl.flags: flags": lambda: flags.FLAGS.epochs,
        "django: setup": lambda: [settings.SHOP, apps.get_model("contenttypes.ContentType").__name__],
        "loguru: sinks": logged,
    }


if __name__ == "__main__":
    gymnasium.register("Corridor-v0", entry_point=Corridor, kwargs={"length": 9})
    OmegaConf.register_new_resolver("double", lambda number: number * 2)
    gin.parse_config("crop.size = 224")
    yaml.add_constructor("!upper", lambda loader, node: node.value.upper(), yaml.SafeLoader)
    flags.FLAGS(["program", "--epochs=5"])
    settings.configure(SHOP="north", INSTALLED_APPS=["django.contrib.contenttypes"])
    django.setup()
    logger.remove()
    logger.add("loguru.txt", format="{level} {message}", mode="w")
    save_what_a_worker_sees(readers)
