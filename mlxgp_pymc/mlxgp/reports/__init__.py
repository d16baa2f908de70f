"""Read a result aloud: where the experts change, how the rules fare, and what the data taught."""

from mlxgp_pymc.mlxgp.reports.explanation import explain
from mlxgp_pymc.mlxgp.reports.factor_graph import plot_beliefs, plot_network
from mlxgp_pymc.mlxgp.reports.rules import rule_report
from mlxgp_pymc.mlxgp.reports.segmentation import change_points

__all__ = ["change_points", "explain", "plot_beliefs", "plot_network", "rule_report"]
