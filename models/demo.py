"""Fit the motorcycle model, print its phases and write a plot: `make demo`."""

import matplotlib.pyplot as plt

from models import motorcycle

if __name__ == "__main__":
    result = motorcycle.model().fit()
    print(result.explain(), result.change_points(), sep="\n\n")
    result.plot()
    plt.savefig("motorcycle.png", dpi=150)
    print("\nThe plot is in motorcycle.png")
