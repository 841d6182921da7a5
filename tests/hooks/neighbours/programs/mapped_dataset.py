"""Hugging Face's datasets.map, with a function whose module was changed under the guard."""

import datasets
import labels
import multiprocess

if __name__ == "__main__":
    multiprocess.set_start_method("spawn")
    datasets.disable_progress_bars()
    labels.PREFIX = "train"
    print(list(datasets.Dataset.from_dict({"n": [1, 2]}).map(labels.label, num_proc=2)["label"]))
