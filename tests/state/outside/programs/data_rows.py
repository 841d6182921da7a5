"""Changes the settings of NumPy, SciPy, scikit-learn, pandas, matplotlib and OpenCV."""

import cv2
import matplotlib
import numpy as np
import pandas as pd
import scipy.special
import sklearn
import xarray
from observing import save_what_a_worker_sees


def readers():
    return {
        "numpy: error handling": lambda: str(np.ones(1) / 0),
        "numpy: print options": lambda: str(np.array([1 / 3])),
        "scipy.special: error handling": lambda: scipy.special.gammaln(0),
        "sklearn: configuration": lambda: sklearn.get_config()["assume_finite"],
        "pandas: options": lambda: pd.Series([1 / 3]).to_string(index=False).strip(),
        "xarray: options": lambda: xarray.get_options()["arithmetic_join"],
        "matplotlib: colormaps": lambda: matplotlib.colormaps["signal"].name,
        "matplotlib: rcParams": lambda: matplotlib.rcParams["figure.dpi"],
        "matplotlib: backend": lambda: matplotlib.get_backend(auto_select=False),
        "cv2: threads": lambda: cv2.getNumThreads(),
    }


if __name__ == "__main__":
    np.seterr(divide="raise")
    np.set_printoptions(precision=2)
    scipy.special.seterr(singular="raise")
    sklearn.set_config(assume_finite=True)
    pd.set_option("display.precision", 3)
    xarray.set_options(arithmetic_join="outer")
    matplotlib.colormaps.register(matplotlib.colors.ListedColormap(["red"], "signal"))
    matplotlib.rc("figure", dpi=42)
    matplotlib.use("svg")
    cv2.setNumThreads(1)
    save_what_a_worker_sees(readers)
