"""Gates as format 1 saved them. `format_1_gates.json` has the first release's answers."""

import numpy as np
import pandas as pd

from tests.mlxgp.gate.problems import weights_at

ROW = np.arange(24)
DATA = pd.DataFrame(
    {
        "a": ROW * 7 % 24 / 2,
        "b": ROW**2 % 11 * 30.0,
        "i": ROW % 3,
        "j": ROW % 4,
        "y": np.sin(ROW),
        "run": np.where(ROW % 2, "r10", "r9"),
        "day": [f"D{row * 5 % 12}" for row in ROW],
        "paint": [["Red", "Blue", None, "Green"][row % 4] for row in ROW],
    }
)
NEW = DATA[:4].assign(a=[0.25, 3.5, 7.1, 99], i=[0, 1, 5, 0.5], day=["D0", "D5b", "E", "D3"])
STAY, NEAR = "2? expert(e, t) => expert(e, t+1)\n", "0.5 near(s, t) ^ expert(e, s) => expert(e, t)"
COMMON = {
    "y": "y",
    "experts": ["A", "B"],
    "site": None,
    "group": None,
    "closed": [],
    "evidence": [],
}
GATES = {
    "hidden atoms": {
        "x": ["a"],
        "group": "run",
        "rules": "mood = {Sad, Glad}\nfeels(person, mood!)\n"
        + STAY
        + "1 paint(Red, t) => expert(A, t)\n0.3 feels(p, Sad) => expert(B, t)",
        "evidence": ["0.7 feels(P10, Glad)\n0.2 feels(P9, Glad)"],
    },
    "auxiliary variables": {"x": ["a"], "rules": STAY + "EXIST t expert(A, t).\n-3 expert(A, t)"},
    "named sites": {"x": ["a"], "site": "day", "rules": NEAR},
    "scattered rows": {"x": ["a", "b"], "rules": NEAR},
    "a grid with repeats": {"x": ["i", "j"], "rules": NEAR},
    "alchemy": {
        "x": ["a"],
        "rules": "#dialect alchemy\n\nwet(site)\n\n2 wet(t) => expert(A, t)",
        "evidence": ["wet(1)"],
    },
}


def answers(gate, new):
    """With a fixed log likelihood for each site, which any change of numbering would move."""
    solution = gate.solve(np.cos(np.arange(2 * gate.sites.count) ** 2).reshape(-1, 2))
    return {
        "sites": gate.sites.of_row.tolist(),
        "names": gate.variable_names,
        "marginals": solution.marginals.tolist(),
        "new rows": weights_at(gate, new, solution).ravel().tolist(),
    }
